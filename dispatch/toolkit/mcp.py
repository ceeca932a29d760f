"""An MCP server's tools as an agent's tools. The SDK is imported on first use."""

import functools
import hashlib
import json
import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

from django.core.exceptions import ImproperlyConfigured

from dispatch.toolkit.mcp_settings import ServerSettings, ToolSettings
from dispatch.tools import NAME, Tool, ToolError, ToolsUnavailable
from ledger.canonical import clean_text, parse_json

if TYPE_CHECKING:
    from jsonschema.protocols import Validator
    from mcp import types

logger = logging.getLogger("noeta.mcp")

# Vendors refuse these at the top of a tool's schema. Arguments are still checked against them.
_NOT_AT_THE_TOP = ("anyOf", "oneOf", "allOf", "not", "enum")
_MAX_PROBLEMS = 10
_MAX_PROBLEM_CHARS = 300


def mcp_tools(server: str, *, only: Iterable[str] | None = None) -> "McpTools":
    """The tools of a server in NOETA["MCP_SERVERS"], or `only` those with these names."""
    if isinstance(only, str):
        raise ImproperlyConfigured(f"mcp_tools({server!r}): `only` is a list of names.")
    return McpTools(server, None if only is None else frozenset(only))


@dataclass(frozen=True)
class McpTools:
    server: str
    only: frozenset[str] | None

    def tools(self) -> Sequence[Tool]:
        from dispatch.toolkit.mcp_connection import Unreachable, get_server

        try:
            server = get_server(self.server)
            listed = {item.name: item for item in server.list_tools()}
        except (ImproperlyConfigured, Unreachable) as error:
            raise ToolsUnavailable(str(error)) from None
        if missing := sorted((self.only or frozenset()) - listed.keys()):
            raise ToolsUnavailable(f"The MCP server {self.server} has no tool {missing[0]}.")
        tools: dict[str, Tool] = {}
        # Sorted, so that a server's whims of order do not miss the prompt cache.
        for name in sorted(listed if self.only is None else self.only):
            if tool := self._tool(listed[name], server.settings):
                tools.setdefault(tool.name, tool)
        return list(tools.values())

    def _tool(self, listed: "types.Tool", settings: ServerSettings) -> Tool | None:
        label = tool_name(self.server, listed.name)
        schema = json.dumps(listed.input_schema, ensure_ascii=False)
        signature = _signature(label, listed.description or "", schema)
        own = settings.tools.get(listed.name, ToolSettings())

        def call(**arguments: Any) -> str:
            return _call(self.server, listed.name, arguments, own.timeout or settings.timeout)

        approval = settings.approval_of(listed.name)
        return Tool(label, call, signature, own.effect, approval) if signature else None


def tool_name(server: str, tool: str) -> str:
    """A legal name that depends on these two alone, and that no other pair gets."""
    name = f"{server}__{tool}"
    if NAME.fullmatch(name) and name.index("__") == len(server):
        return name
    digest = hashlib.sha256(json.dumps([server, tool]).encode()).hexdigest()[:8]
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', name)[:55]}_{digest}"


@dataclass(frozen=True)
class _Signature:
    description: str
    parameters: str
    validator: "Validator"
    takes_context: bool = False

    def parse(self, arguments: str) -> dict[str, Any]:
        from referencing.exceptions import Unresolvable

        value = parse_json(arguments)
        if not isinstance(value, dict):
            raise ValueError("the arguments must be a JSON object")
        try:
            errors = list(islice(self.validator.iter_errors(value), _MAX_PROBLEMS))
        except (Unresolvable, RecursionError):
            raise ValueError("the tool's schema has a reference that cannot be followed") from None
        if errors:
            problems = (f"{e.json_path}: {e.message}"[:_MAX_PROBLEM_CHARS] for e in errors)
            raise ValueError("; ".join(problems))
        return value


@functools.lru_cache(maxsize=4096)
def _signature(name: str, description: str, schema_text: str) -> _Signature | None:
    from jsonschema import Draft202012Validator, SchemaError, validators
    from referencing import Registry

    schema = json.loads(clean_text(schema_text))
    validator = validators.validator_for(schema, default=Draft202012Validator)
    try:
        validator.check_schema(schema)
    except SchemaError as error:
        # A vendor would refuse every request that offered it.
        logger.warning("The MCP tool %s is left out for its schema: %s", name, error.message)
        return None
    shown = {key: value for key, value in schema.items() if key not in _NOT_AT_THE_TOP}
    shown |= {"type": "object", "properties": schema.get("properties", {})}
    if rules := {key: schema[key] for key in _NOT_AT_THE_TOP if key in schema}:
        description += f"\n\nThe arguments must also fit: {json.dumps(rules, ensure_ascii=False)}"
    parameters = json.dumps(shown, ensure_ascii=False, separators=(",", ":"))
    # With the default registry, a $ref to a URL would be fetched.
    checker = validator(schema, registry=Registry())
    return _Signature(clean_text(description.strip()), parameters, checker)


def _call(server: str, tool: str, arguments: dict[str, Any], timeout: float) -> str:
    from mcp import MCPError, types

    from dispatch.toolkit.mcp_connection import Unreachable, get_server

    connected = get_server(server)
    hidden = connected.settings.without_secrets
    try:
        result = connected.call_tool(tool, arguments, timeout)
    except Unreachable as error:
        raise ToolError(f"{error} The call was not sent.") from None
    except MCPError as error:
        if error.code in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND):
            raise ToolError(hidden(error.message)) from None
        raise
    parts = [_text_of(block) for block in result.content]
    if result.structured_content is not None and not any(b.type == "text" for b in result.content):
        parts.append(json.dumps(result.structured_content, ensure_ascii=False))
    text = hidden("\n".join(parts))
    if result.is_error:
        raise ToolError(text or "The tool reported an error.")
    return text


def _text_of(block: "types.ContentBlock") -> str:
    from mcp import types

    match block:
        case types.TextContent(text=text):
            return text
        case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.ResourceLink(name=name, uri=uri):
            return f"[{name}: {uri}]"
    return f"[{block.type} content, which cannot be shown]"

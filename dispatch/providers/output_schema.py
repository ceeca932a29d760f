"""An answer's JSON Schema, cut down to what both vendors' structured output accepts."""

import json
from functools import lru_cache
from typing import Any

from dispatch.providers.rendering import Json

_FORMATS = ("date", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "time", "uuid")
_SCALARS = ("string", "integer", "number", "boolean", "null")
# The lower of the two vendors' limits.
_MAX_UNIONS = 16
_MAX_DEPTH = 10
_MAX_NODES = 1000


class _Inexpressible(Exception):
    pass


@lru_cache(maxsize=256)
def strict_schema(text: str | None) -> Json | None:
    """None if a vendor would refuse the schema, or would rule out answers that it allows.

    That is so of recursive types, mappings, tuples and untyped values. Constraints that a vendor
    does not enforce move into the descriptions; the Engine validates the answer in any case.
    """
    if text is None:
        return None
    schema = json.loads(text)
    try:
        strict = _Narrower(schema.pop("$defs", {})).narrow(schema, depth=0)
    except (_Inexpressible, RecursionError):
        return None
    return strict if strict.get("type") == "object" else None


class _Narrower:
    def __init__(self, definitions: Json) -> None:
        self.definitions = {f"#/$defs/{name}": value for name, value in definitions.items()}
        self.unions = self.nodes = 0

    def narrow(self, schema: Any, depth: int) -> Json:
        self.nodes += 1
        if not isinstance(schema, dict) or depth > _MAX_DEPTH or self.nodes > _MAX_NODES:
            raise _Inexpressible
        rest = dict(schema)
        if (target := rest.pop("$ref", None)) in self.definitions:
            return self.narrow(self.definitions[target] | rest, depth)
        rest.pop("title", None)
        description = rest.pop("description", "")
        strict = self._take_shape(rest, depth)
        if rest:
            description = f"{description}\n{json.dumps(rest, ensure_ascii=False)}".strip()
        return strict | {"description": description} if description else strict

    def _take_shape(self, rest: Json, depth: int) -> Json:
        """Remove from `rest` the keywords that vendors enforce, and return them."""
        if choices := rest.pop("anyOf", None) or rest.pop("oneOf", None):
            self.unions += 1
            if self.unions > _MAX_UNIONS:
                raise _Inexpressible
            rest.pop("discriminator", None)
            return {"anyOf": [self.narrow(choice, depth) for choice in choices]}
        kind = rest.pop("type", None)
        if kind == "object" and "properties" in rest:
            if rest.pop("additionalProperties", False):
                raise _Inexpressible
            rest.pop("required", None)
            fields = {k: self.narrow(v, depth + 1) for k, v in rest.pop("properties").items()}
            closed = {"required": list(fields), "additionalProperties": False}
            return {"type": kind, "properties": fields, **closed}
        if kind == "array" and "prefixItems" not in rest:
            return {"type": kind, "items": self.narrow(rest.pop("items", None), depth + 1)}
        values = [rest.pop("const")] if "const" in rest else rest.pop("enum", None)
        if kind is None and values and all(isinstance(value, str) for value in values):
            kind = "string"
        if kind not in _SCALARS:
            raise _Inexpressible
        strict: Json = {"type": kind, "enum": values} if values else {"type": kind}
        if rest.get("format") in _FORMATS:
            strict["format"] = rest.pop("format")
        return strict

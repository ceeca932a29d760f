"""JSON Schema and validation from type hints. Pydantic is imported on first use."""

import inspect
import json
import re
import sys
import typing
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from django.core.exceptions import ImproperlyConfigured, ValidationError

from dispatch.context import ToolContext
from dispatch.declarations import name_of

if TYPE_CHECKING:
    from pydantic import TypeAdapter

# A docstring's "Args:" section or ":param" lines. They go in the schema, and the rest stays whole.
_PARAMETER_NOTES = re.compile(
    r"^(?:Args:|Arguments:|Parameters:|:(?:param|type) .*)$(?:\n+[ \t].*)*\n*", re.MULTILINE
)


class Shape:
    """A type that JSON from a model must fit."""

    def __init__(self, kind: Any, label: str = "The output") -> None:
        self._kind = kind
        self._label = label
        self._is_struct = isinstance(kind, type) and issubclass(kind, msgspec.Struct)

    @cached_property
    def _adapter(self) -> "TypeAdapter[Any]":
        from pydantic import TypeAdapter

        return TypeAdapter(self._kind)

    @cached_property
    def schema(self) -> str:
        """Raises ImproperlyConfigured."""
        with _needing_json(self._label):
            if self._is_struct:
                schema = msgspec.json.schema(self._kind)
            else:
                schema = self._adapter.json_schema(schema_generator=_untitled_schemas())
        if "$ref" in schema:
            # Vendors want an object at the top, not a reference to one.
            schema |= schema["$defs"][schema.pop("$ref").rpartition("/")[2]]
        schema.pop("title", None)
        return json.dumps(schema, ensure_ascii=False, separators=(",", ":"))

    def parse(self, text: str) -> Any:
        """Raises ValueError, whose text says what to mend."""
        if self._is_struct:
            return msgspec.json.decode(text, type=self._kind)
        try:
            return self._adapter.validate_json(text, strict=True)
        except ValidationError as error:
            # From one of Django's validators, which Pydantic lets through.
            raise ValueError(" ".join(error.messages)) from None
        except ValueError as error:
            problems = (
                ": ".join(filter(None, (".".join(map(str, problem["loc"])), problem["msg"])))
                for problem in error.errors()[:10]  # type: ignore[attr-defined]
            )
            raise ValueError("; ".join(problems)) from None

    def plain(self, value: Any) -> Any:
        """The JSON value of something that `parse` returned."""
        if self._is_struct:
            return msgspec.json.decode(msgspec.json.encode(value))
        return self._adapter.dump_python(value, mode="json", by_alias=True)


@contextmanager
def _needing_json(label: str) -> Iterator[None]:
    from pydantic import PydanticUserError

    try:
        yield
    except (PydanticUserError, TypeError) as error:
        # Pydantic goes on to advise settings that do not apply here.
        cause = re.split(r"\.\s|\n", str(error))[0]
        raise ImproperlyConfigured(f"{label} has a type with no JSON form. {cause}.") from None


def _untitled_schemas() -> Any:
    from pydantic.json_schema import GenerateJsonSchema

    class Untitled(GenerateJsonSchema):
        def field_title_should_be_set(self, schema: Any) -> bool:
            return False

    return Untitled


class FunctionSignature:
    def __init__(self, function: Callable[..., Any], description: str | None = None) -> None:
        self._function = function
        self._description = description
        self._label = name_of(function)

    @cached_property
    def _doc(self) -> str:
        function = self._function
        return inspect.getdoc(function.func if isinstance(function, partial) else function) or ""

    @property
    def description(self) -> str:
        return self._description or _PARAMETER_NOTES.sub("", self._doc).strip()

    @property
    def parameters(self) -> str:
        return self._shape.schema

    @cached_property
    def takes_context(self) -> bool:
        first = next(iter(self._parameters), None)
        return first is not None and self._hints.get(first) is ToolContext

    def parse(self, arguments: str) -> dict[str, Any]:
        return dict(zip(self._names, vars(self._shape.parse(arguments)).values(), strict=True))

    @cached_property
    def _parameters(self) -> dict[str, inspect.Parameter]:
        """Without what a `partial` has bound, which a model could otherwise override."""
        bound = self._function.keywords if isinstance(self._function, partial) else {}
        parameters = inspect.signature(self._function).parameters
        return {name: each for name, each in parameters.items() if name not in bound}

    @cached_property
    def _hints(self) -> dict[str, Any]:
        """Only the parameters' hints: the return type may be imported only for a type checker."""
        source = self._function.func if isinstance(self._function, partial) else self._function
        source = inspect.unwrap(source)
        names = getattr(source, "__globals__", None) or vars(sys.modules[source.__module__])
        given = {n: p.annotation for n, p in self._parameters.items() if p.annotation != p.empty}
        try:
            return typing.get_type_hints(
                SimpleNamespace(__annotations__=given),
                names,
                {"ToolContext": ToolContext},
                include_extras=True,
            )
        except NameError as error:
            raise ImproperlyConfigured(f"{self._label}: {error}.") from None

    @cached_property
    def _names(self) -> list[str]:
        return list(self._parameters)[self.takes_context :]

    @cached_property
    def _shape(self) -> Shape:
        from docstring_parser import parse
        from pydantic import ConfigDict, create_model

        notes = {item.arg_name: item.description for item in parse(self._doc).params}
        # Aliased, since a parameter may share a name with something on Pydantic's models.
        fields: dict[str, Any] = {
            f"p{index}": self._field(name, notes.get(name))
            for index, name in enumerate(self._names)
        }
        config = ConfigDict(extra="forbid", allow_inf_nan=False)
        label = f"{self._label}: a parameter"
        with _needing_json(label):
            return Shape(create_model("Arguments", __config__=config, **fields), label)

    def _field(self, name: str, note: str | None) -> tuple[Any, Any]:
        from pydantic import Field
        from pydantic.fields import FieldInfo

        parameter = self._parameters[name]
        by_name = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        if name not in self._hints or not by_name:
            raise ImproperlyConfigured(f"{self._label}: {name} must be named and have a type hint.")
        hint = self._hints[name]
        if hint is ToolContext:
            raise ImproperlyConfigured(f"{self._label}: the ToolContext must come first.")
        options: dict[str, Any] = {"description": note} if note else {}
        if isinstance(parameter.default, FieldInfo):
            hint = Annotated[hint, parameter.default]
        elif parameter.default is not parameter.empty:
            options["default"] = parameter.default
        return hint, Field(alias=name, **options)

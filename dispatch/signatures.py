"""JSON Schema and validation from type hints. Pydantic is imported on first use."""

import inspect
import json
import typing
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec
from django.core.exceptions import ImproperlyConfigured

from dispatch.context import ToolContext

if TYPE_CHECKING:
    from pydantic import TypeAdapter


class Shape:
    """A type that JSON from a model must fit."""

    def __init__(self, kind: Any) -> None:
        self._kind = kind
        self._is_struct = isinstance(kind, type) and issubclass(kind, msgspec.Struct)

    @cached_property
    def _adapter(self) -> "TypeAdapter[Any]":
        from pydantic import TypeAdapter

        return TypeAdapter(self._kind)

    @cached_property
    def schema(self) -> str:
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

    @cached_property
    def _doc(self) -> Any:
        from docstring_parser import parse

        return parse(inspect.getdoc(self._function) or "")

    @property
    def description(self) -> str:
        return self._description or (self._doc.description or "").strip()

    @property
    def parameters(self) -> str:
        return self._shape.schema

    @cached_property
    def takes_context(self) -> bool:
        first = next(iter(inspect.signature(self._function).parameters), None)
        return first is not None and self._hints.get(first) is ToolContext

    def parse(self, arguments: str) -> dict[str, Any]:
        return dict(zip(self._names, vars(self._shape.parse(arguments)).values(), strict=True))

    @cached_property
    def _hints(self) -> dict[str, Any]:
        try:
            return typing.get_type_hints(
                self._function, localns={"ToolContext": ToolContext}, include_extras=True
            )
        except NameError as error:
            raise ImproperlyConfigured(f"{self._function.__qualname__}: {error}.") from None

    @cached_property
    def _names(self) -> list[str]:
        return list(inspect.signature(self._function).parameters)[self.takes_context :]

    @cached_property
    def _shape(self) -> Shape:
        from pydantic import ConfigDict, Field, PydanticUserError, create_model

        label = self._function.__qualname__
        parameters = inspect.signature(self._function).parameters
        notes = {item.arg_name: item.description for item in self._doc.params}
        fields: dict[str, Any] = {}
        for index, name in enumerate(self._names):
            parameter = parameters[name]
            by_name = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
            if name not in self._hints or not by_name:
                raise ImproperlyConfigured(f"{label}: {name} must be named and have a type hint.")
            default = ... if parameter.default is parameter.empty else parameter.default
            note = {"description": notes[name]} if notes.get(name) else {}
            # Aliased, since a parameter may share a name with something on Pydantic's models.
            fields[f"p{index}"] = (self._hints[name], Field(default, alias=name, **note))
        config = ConfigDict(extra="forbid", allow_inf_nan=False)
        try:
            return Shape(create_model("Arguments", __config__=config, **fields))
        except PydanticUserError:
            raise ImproperlyConfigured(f"{label}: a parameter's type has no JSON form.") from None

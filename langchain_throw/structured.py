"""Fill a user's schema from a search's result. No model is asked, so only its fields can be."""

from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from langchain_core.exceptions import OutputParserException
from langchain_core.messages import AIMessage
from pydantic import BaseModel, TypeAdapter, ValidationError

from langchain_throw.answers.numbers import TYPES
from langchain_throw.errors import InputError
from langchain_throw.output_parsers import MathAnswerParser
from langchain_throw.search.confidence import Trust

_FIELDS: dict[str, tuple[Any, ...]] = {
    "answer": TYPES,
    "solution": (str,),
    "confidence": (float,),
    "trust": (str, frozenset(get_args(Trust))),
}
"""The types in which each can be given. A set stands for a choice among its values."""
_JSON_TYPES = {"string": str, "integer": int, "number": float, "null": NoneType}


@dataclass(frozen=True)
class SchemaFiller:
    types: dict[str, list[Any]]
    """For each field, those that the schema allows and we can give, and None if it is allowed."""
    adapter: TypeAdapter[Any] | None

    @classmethod
    def of(cls, schema: dict[str, Any] | type) -> SchemaFiller:
        if not (declared := _declared_types(schema)):
            raise InputError(f"The schema has no fields. Give it any of {', '.join(_FIELDS)}.")
        types = {}
        for name, allowed in declared.items():
            if name not in _FIELDS:
                raise InputError(
                    f"The field {name!r} cannot be filled. A search gives {', '.join(_FIELDS)}; "
                    "for more, pass its reply to another model."
                )
            givable = _FIELDS[name]
            types[name] = [givable[0]] if Any in allowed else [t for t in allowed if t in givable]
            if not types[name]:
                names = ", ".join(each.__name__ for each in givable if isinstance(each, type))
                raise InputError(f"The field {name!r} cannot have that type. Use {names}.")
            types[name] += [None] * (NoneType in allowed)
        return cls(types, None if isinstance(schema, dict) else TypeAdapter(schema))

    def fill(self, reply: AIMessage) -> Any:
        result = reply.response_metadata["throw"] | {"solution": str(reply.text)}
        values = {n: self._answer(reply) if n == "answer" else result[n] for n in self.types}
        try:
            return self.adapter.validate_python(values, by_name=True) if self.adapter else values
        except ValidationError as error:
            raise OutputParserException(str(error), llm_output=result["solution"]) from error

    def fill_beside_raw(self, reply: AIMessage) -> dict[str, Any]:
        try:
            return {"raw": reply, "parsed": self.fill(reply), "parsing_error": None}
        except OutputParserException as error:
            return {"raw": reply, "parsed": None, "parsing_error": error}

    def _answer(self, reply: AIMessage) -> Any:
        """In the first of its types that holds it. None only ever means that there is no answer."""
        if None in self.types["answer"] and reply.response_metadata["throw"]["answer"] is None:
            return None
        for kind in filter(None, self.types["answer"]):
            try:
                return MathAnswerParser(as_type=kind).invoke(reply)
            except OutputParserException as error:
                failure = error
        raise failure


def _declared_types(schema: dict[str, Any] | type) -> dict[str, list[Any]]:
    if isinstance(schema, dict):
        schema = schema.get("function", schema)
        schema = schema.get("parameters") or schema.get("schema") or schema
        return {name: _json_types(each) for name, each in schema.get("properties", {}).items()}
    if not isinstance(schema, type):
        raise InputError("A schema is a pydantic model, a TypedDict, a dataclass or a JSON schema.")
    if issubclass(schema, BaseModel):
        return {name: _types(field.annotation) for name, field in schema.model_fields.items()}
    return {name: _types(hint) for name, hint in get_type_hints(schema).items()}


def _types(hint: Any) -> list[Any]:
    if get_origin(hint) in (Union, UnionType):
        return [each for member in get_args(hint) for each in _types(member)]
    return [frozenset(get_args(hint)) if get_origin(hint) is Literal else hint]


def _json_types(field: dict[str, Any]) -> list[Any]:
    if "anyOf" in field:
        return [each for member in field["anyOf"] for each in _json_types(member)]
    if "enum" in field:
        return [frozenset(field["enum"])]
    if (names := field.get("type")) is None:
        return [None if "$ref" in field else Any]
    return [_JSON_TYPES.get(name) for name in ([names] if isinstance(names, str) else names)]

"""A step's result or error, as plain JSON and back."""

import dataclasses
import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from pydantic import ConfigDict, TypeAdapter
from pydantic_ai.durable_exec import JSON_CODEC
from pydantic_core import PydanticSerializationError

import dbos_pg as dbos

_DETAILS = "_dbos_details"
# The modules of the responses, attempts and timings that pydantic-ai hangs on an error.
_DETAIL_MODULES = ("pydantic_ai.messages", "pydantic_ai._model_request_attempts")


class Codec:
    """Writes a tool's result as it is written for the model: by alias, and bytes in base64."""

    def dump(self, tp: Any, value: Any) -> Any:
        # An operation's arguments, which pydantic-ai reads back by its own rules.
        if tp == dict[str, Any]:
            return JSON_CODEC.dump(tp, value)
        return json.loads(_adapter(tp).dump_json((value,), by_alias=True))[0]

    def load(self, tp: Any, payload: Any) -> Any:
        if tp == dict[str, Any]:
            return JSON_CODEC.load(tp, payload)
        try:
            return _adapter(tp).validate_json(json.dumps([payload]))[0]
        except ValueError as error:
            # A ValidationError would be shown to the model, as a fault in its tool call.
            raise dbos.SerializationError(f"a step's result is unreadable: {error}") from error


CODEC = Codec()


@cache
def _adapter(tp: Any) -> TypeAdapter[Any]:
    # In a tuple, since a dataclass takes no config from its adapter.
    return TypeAdapter(
        tuple[tp], config=ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
    )


def pack_error(raised: BaseException) -> None:
    """Add, as plain data, what a recorded error would lose. Usage and fallbacks depend on it."""
    for error in _members(raised):
        attributes = {}
        for name, value in vars(error).items():
            is_list = isinstance(value, list | tuple)
            items = value if is_list else [value]
            if items and all(map(_is_detail, items)):
                # Like any attribute that is not plain, it is then lost, and the error stands.
                with suppress(PydanticSerializationError):
                    attributes[name] = {"is_list": is_list, "items": [*map(_pack_detail, items)]}
        if attributes:
            vars(error)[_DETAILS] = json.dumps(attributes)


def unpack_error(recorded: BaseException) -> None:
    """In place, since a retry of the workflow finds the failed step by its error's identity."""
    for error in _members(recorded):
        if (text := vars(error).pop(_DETAILS, None)) is None:
            continue
        for name, packed in json.loads(text).items():
            items = [_unpack_detail(*item) for item in packed["items"]]
            vars(error)[name] = items if packed["is_list"] else items[0]


def _is_detail(value: object) -> bool:
    return dataclasses.is_dataclass(value) and type(value).__module__ in _DETAIL_MODULES


def _pack_detail(value: object) -> list[Any]:
    return [type(value).__module__, type(value).__name__, CODEC.dump(type(value), value)]


def _unpack_detail(module: str, name: str, payload: Any) -> Any:
    cls = getattr(sys.modules.get(module), name, None) if module in _DETAIL_MODULES else None
    if not dataclasses.is_dataclass(cls):
        raise dbos.SerializationError(f"a step's error holds an unknown {module}.{name}")
    return CODEC.load(cls, payload)


def _members(error: BaseException) -> Iterator[BaseException]:
    yield error
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from _members(member)

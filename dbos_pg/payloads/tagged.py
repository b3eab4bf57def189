"""An error's plain values, as JSON that keeps their types, since errors have no hints.

JSON's scalars and lists stand for themselves. Anything else is `{tag: data}`.
"""

from base64 import b64decode
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from math import isfinite
from pathlib import Path
from typing import Any
from uuid import UUID

from dbos_pg.payloads.classes import find_class, name_class
from dbos_pg.payloads.refusal import Refusal, printable
from dbos_pg.payloads.writing import in_order, write

_AS_TEXT = (float, Decimal, UUID, datetime, date, time)
_READERS: dict[str, Callable[[Any], Any]] = {
    **{cls.__name__: cls for cls in (float, Decimal, UUID, Path, tuple, set, frozenset, dict)},
    **{cls.__name__: cls.fromisoformat for cls in (datetime, date, time)},
    "timedelta": lambda parts: timedelta(*parts),
    "bytes": b64decode,
}


class Shown(str):
    """Stands for a value that was not plain, and prints as it did."""

    _repr: str

    def __repr__(self) -> str:
        return self._repr


def shown(value: Any) -> dict[str, Any]:
    return {"shown": [printable(str(value)), printable(repr(value))]}


def pack(value: Any, levels: int, pack_error: Callable[[Exception, int], Any]) -> Any:
    """Raises Refusal if the value is not plain, or needs more than `levels` levels."""
    if levels <= 0:
        raise Refusal("it is nested too deeply")
    kind = type(value)
    if isinstance(value, Shown):
        return shown(value)
    if isinstance(value, Enum):
        return {"enum": name_class(kind) | {"value": pack(value.value, levels - 2, pack_error)}}
    if kind in _AS_TEXT and not (kind is float and isfinite(value)):
        return {kind.__name__: str(value)}
    if value is None or isinstance(value, (str, int, float)):
        write(value)
        return value
    if kind is bytes:
        return {"bytes": value}
    if kind is timedelta:
        return {"timedelta": [value.days, value.seconds, value.microseconds]}
    if isinstance(value, Path):
        return {"Path": pack(str(value), levels, pack_error)}
    if isinstance(value, Exception):
        return {"error": pack_error(value, levels - 2)}
    if isinstance(value, list):
        return [pack(item, levels - 1, pack_error) for item in value]
    if isinstance(value, dict):
        return {"dict": pack([list(pair) for pair in value.items()], levels - 1, pack_error)}
    if isinstance(value, tuple):
        return {"tuple": pack(list(value), levels - 1, pack_error)}
    if kind in (set, frozenset):
        return {kind.__name__: pack(in_order(value), levels - 1, pack_error)}
    raise Refusal(f"a {kind.__name__} is not plain")


def unpack(data: Any, unpack_error: Callable[[Any], Exception]) -> Any:
    if isinstance(data, list):
        return [unpack(item, unpack_error) for item in data]
    if not isinstance(data, dict):
        return data
    [(tag, content)] = data.items()
    if tag == "error":
        return unpack_error(content)
    if tag == "shown":
        text = Shown(content[0])
        text._repr = content[1]
        return text
    if tag == "enum":
        value = unpack(content["value"], unpack_error)
        try:
            return find_class(content, Enum)(value)
        except (TypeError, ValueError):  # The class is not loaded, or has lost this member.
            return value
    return _READERS[tag](unpack(content, unpack_error))

"""Values to compact JSON. Hints play no part, so every caller writes the same bytes."""

from base64 import b64encode
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Set, ValuesView
from datetime import datetime
from decimal import Decimal
from enum import Enum
from json.encoder import encode_basestring
from typing import Any

from pydantic_core import PydanticSerializationError, to_jsonable_python

from dbos_pg.payloads.models import SECRET_REFUSED, SECRETS, in_order, model_data
from dbos_pg.payloads.records import fields_of, is_model, is_record
from dbos_pg.payloads.refusal import Refusal, describe
from dbos_pg.payloads.scalars import require_finite, timestamp

MAX_BYTES = 64 * 1024 * 1024
MAX_LEVELS = 128

_TOO_LARGE = "the payload is too large; the limit is 64 MiB"
_TOO_DEEP = f"it contains itself or is nested too deeply; the limit is {MAX_LEVELS} levels"


def write(value: Any, wrappers: int = 0) -> str:
    """Encode a value, or raise Refusal. The `wrappers` outer levels do not count as depth."""
    text = _write(value, MAX_LEVELS + wrappers)
    if len(text) > MAX_BYTES // 4 and len(text.encode()) > MAX_BYTES:
        raise Refusal(_TOO_LARGE)
    return text


def _write(value: Any, levels: int) -> str:
    kind = type(value)
    try:
        if kind is str:
            return _string(value)
        if kind is int:
            return repr(value)
        if value is None:
            return "null"
        if kind is bool:
            return "true" if value else "false"
        if kind is float:
            require_finite(value)
            return repr(value)
        if kind is dict:
            return _object(value, levels)
        if kind is list or kind is tuple:
            return _array(value, levels)
        return _write(_simplify(value), levels)
    except Refusal:
        raise
    except Exception as error:
        raise Refusal(describe(error)) from error


def _string(value: str) -> str:
    if len(value) > MAX_BYTES:
        raise Refusal(_TOO_LARGE)
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError as error:
            raise Refusal(
                f"the text has a lone surrogate, {value[error.start]!a}, at index {error.start}"
            ) from None
    return encode_basestring(value)


def _array(items: Iterable[Any], levels: int) -> str:
    if not levels:
        raise Refusal(_TOO_DEEP)
    parts: list[str] = []
    size = 0
    previous, text = None, "null"
    for item in items:
        # Repetition is how a small value becomes a huge payload, so it must be cheap to refuse.
        if item is not previous:
            try:
                previous, text = item, _write(item, levels - 1)
            except Refusal as refusal:
                refusal.under(len(parts))
                raise
        parts.append(text)
        size += len(text) + 1
        if size > MAX_BYTES:
            raise Refusal(_TOO_LARGE)
    return f"[{','.join(parts)}]"


def _object(mapping: dict[Any, Any], levels: int) -> str:
    if not levels:
        raise Refusal(_TOO_DEEP)
    parts: dict[str, str] = {}
    size = 0
    for key, item in mapping.items():
        try:
            name = _string(key) if type(key) is str else _key(key)
            if name in parts:
                raise Refusal(f"two keys are both stored as {name:.60}")
            parts[name] = part = f"{name}:{_write(item, levels - 1)}"
        except Refusal as refusal:
            refusal.under(key)
            raise
        size += len(part) + 1
        if size > MAX_BYTES:
            raise Refusal(_TOO_LARGE)
    return f"{{{','.join(parts.values())}}}"


def _key(key: Any) -> str:
    text = _write(key, MAX_LEVELS)
    if text[0] in "[{n":
        raise Refusal(f"a {type(key).__name__} cannot be the key of a JSON object")
    return text if text[0] == '"' else f'"{text}"'


def _simplify(value: Any) -> Any:
    """The same data, one step nearer to JSON's own types."""
    kind = type(value)
    if isinstance(value, Enum):
        return value.value
    if is_record(kind):
        return model_data(value) if is_model(kind) else fields_of(value)
    if isinstance(value, datetime):
        return timestamp(value)
    if isinstance(value, Decimal):
        require_finite(value)
        return str(value)
    if isinstance(value, (bytes, bytearray, memoryview)):
        if len(value) > MAX_BYTES:
            raise Refusal(_TOO_LARGE)
        return b64encode(value).decode()
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float):
        return float(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set):
        return in_order(value)
    if isinstance(value, (list, tuple, deque, ValuesView)):
        return list(value)
    if isinstance(value, SECRETS):
        raise Refusal(SECRET_REFUSED)
    # pydantic would drain an iterator, and an open file is one.
    if not isinstance(value, (Iterator, type)):
        try:
            return to_jsonable_python(value)
        except PydanticSerializationError:
            pass
    raise Refusal(f"a value of type {kind.__name__} has no JSON form")

"""Values to compact JSON. Hints play no part, so every caller writes the same bytes."""

from base64 import b64encode
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Set, ValuesView
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import Enum
from json.encoder import encode_basestring
from math import isfinite
from typing import Any

from pydantic import Secret, SecretBytes, SecretStr
from pydantic_core import PydanticSerializationError, to_jsonable_python

from dbos_pg.payloads.records import fields_of, is_model, is_record, without_root, written_keys
from dbos_pg.payloads.refusal import Refusal, describe

MAX_BYTES = 64 * 1024 * 1024
MAX_LEVELS = 128
UNSET_MARK = '"\t:'
SEQUENCES = (list, tuple, deque)

_SECRETS = (Secret, SecretStr, SecretBytes)
_TOO_LARGE = "the payload is too large; the limit is 64 MiB"
_TOO_DEEP = f"it contains itself or is nested too deeply; the limit is {MAX_LEVELS} levels"


class Unset(str):
    """The key of a model's field that nobody set. It is written with a tab before its colon.

    Leaving the field out would hide it from other readers, and let a deploy change its value.
    """


def write(value: Any, wrappers: int = 0, on_private: Callable[[Any], None] | None = None) -> str:
    """Encode a value, or raise Refusal. The `wrappers` outer levels do not count as depth.

    `on_private` is given each model that has private attributes.
    """
    private: list[Any] = []
    text = _write(value, MAX_LEVELS + wrappers, private)
    if len(text) > MAX_BYTES // 4 and len(text.encode()) > MAX_BYTES:
        raise Refusal(_TOO_LARGE)
    if on_private:
        for model in private:
            on_private(model)
    return text


def in_order(items: Any) -> list[Any]:
    """A set's items, in an order that does not depend on the process's hash seed."""
    # Sorting by repr first settles what `<` leaves open, such as sets of sets.
    ordered = sorted(
        items, key=lambda item: repr(in_order(item) if isinstance(item, Set) else item)
    )
    try:
        return sorted(ordered)
    except (TypeError, ArithmeticError):
        return ordered


def assume_utc(moment: datetime) -> datetime:
    return moment.replace(tzinfo=UTC) if moment.utcoffset() is None else moment


def _write(value: Any, levels: int, private: list[Any]) -> str:
    kind = type(value)
    try:
        if kind is str:
            if len(value) > MAX_BYTES:
                raise Refusal(_TOO_LARGE)
            if not value.isascii():
                value.encode()
            return encode_basestring(value)
        if kind is int or (kind is float and isfinite(value)):
            return repr(value)
        if value is None:
            return "null"
        if kind is bool:
            return "true" if value else "false"
        if kind is not dict and kind is not list and kind is not tuple:
            return _write(_simplify(value, private), levels, private)
        if not levels:
            raise Refusal(_TOO_DEEP)
        return _container(value, levels - 1, private)
    except Refusal:
        raise
    except UnicodeEncodeError as error:
        found = f"{error.object[error.start]!a}, at index {error.start}"
        raise Refusal(f"the text has a lone surrogate, {found}") from None
    except Exception as error:
        raise Refusal(describe(error)) from error


def _container(value: Any, levels: int, private: list[Any]) -> str:
    parts: list[str] = []
    names: set[str] = set()
    is_object, size, previous, text = type(value) is dict, 0, None, "null"
    for key, item in value.items() if is_object else enumerate(value):
        try:
            # Repetition is how a small value becomes a huge payload, so it must be cheap to refuse.
            if item is not previous:
                previous, text = item, _write(item, levels, private)
            parts.append(part := _key(key, names) + text if is_object else text)
        except Refusal as refusal:
            refusal.under(key)
            raise
        if (size := size + len(part) + 1) > MAX_BYTES:
            raise Refusal(_TOO_LARGE)
    return f"{{{','.join(parts)}}}" if is_object else f"[{','.join(parts)}]"


def _key(key: Any, names: set[str]) -> str:
    if type(key) is str and key.isascii():
        name = encode_basestring(key)
    elif (name := _write(key, MAX_LEVELS, []))[0] in "[{n":
        raise Refusal(f"a {type(key).__name__} cannot be the key of a JSON object")
    elif name[0] != '"':
        name = f'"{name}"'
    if name in names:
        raise Refusal(f"two keys are both stored as {name:.60}")
    names.add(name)
    return name + ("\t:" if type(key) is Unset else ":")


def _simplify(value: Any, private: list[Any]) -> Any:
    """The same data, one step nearer to JSON's own types."""
    kind = type(value)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, str):
        return str.__str__(value)
    if is_model(kind):
        dumped = value.__pydantic_serializer__.to_python(
            value, mode="json", by_alias=True, round_trip=True, warnings="error"
        )
        return _restore(value, dumped, private)
    if is_record(kind):
        return fields_of(value)
    if isinstance(value, datetime):
        return _timestamp(value)
    if _is_not_finite(value):
        raise Refusal(f"JSON has no NaN or Infinity, and this is {value}")
    if isinstance(value, (bytes, bytearray, memoryview)):
        if len(value) > MAX_BYTES:
            raise Refusal(_TOO_LARGE)
        return b64encode(value).decode()
    for kinds, simplify in _SIMPLER:
        if isinstance(value, kinds):
            return simplify(value)
    if isinstance(value, _SECRETS):
        raise Refusal("a secret would be stored as asterisks; pass a reference to it instead")
    if kind is Refusal:
        raise value
    # pydantic would drain an iterator, and an open file is one.
    if not isinstance(value, (Iterator, type)):
        with suppress(PydanticSerializationError):
            return to_jsonable_python(value)
    raise Refusal(f"a value of type {kind.__name__} has no JSON form")


_SIMPLER: list[tuple[Any, Any]] = [
    (Decimal, str),
    (int, int),
    (float, float),
    (Mapping, dict),
    (Set, in_order),
    ((*SEQUENCES, ValuesView), list),
]


def _is_not_finite(value: Any) -> bool:
    if isinstance(value, Decimal):
        return not value.is_finite()
    return isinstance(value, float) and not isfinite(value)


def _timestamp(moment: datetime) -> str:
    # RFC 3339 has no offsets with seconds, as zones had before standard time.
    if (offset := moment.utcoffset()) is None or offset % timedelta(minutes=1):
        moment = assume_utc(moment).astimezone(UTC)
    digits = "microseconds" if moment.microsecond % 1000 else "milliseconds"
    return datetime.isoformat(moment, timespec=digits).replace("+00:00", "Z")


def _restore(value: Any, dumped: Any, private: list[Any]) -> Any:
    """Put back what pydantic loses or spells otherwise, for `_write` to store or refuse.

    A custom serializer's work is left alone.
    """
    if value is None or isinstance(value, (str, int)):
        return dumped
    if getattr(value, "__pydantic_private__", None):
        private.append(value)
    value = without_root(value)
    if isinstance(dumped, dict) and is_record(type(value)):
        return _restore_record(value, dumped, private)
    if isinstance(dumped, dict) and isinstance(value, Mapping):
        if len(value) != len(dumped):
            return value if len(to_jsonable_python(dict.fromkeys(value))) < len(value) else dumped
        # String keys are matched by name, since a serializer may have reordered them.
        pairs = zip(dumped.items(), value.values(), strict=True)
        return {key: _restore(value.get(key, item), data, private) for (key, data), item in pairs}
    if isinstance(dumped, list) and isinstance(value, (*SEQUENCES, Set)):
        if len(value) != len(dumped):
            return dumped
        items = [_restore(item, data, private) for item, data in zip(value, dumped, strict=True)]
        if not isinstance(value, Set):
            return items
        by_identity = dict(zip(map(id, value), items, strict=True))
        return [by_identity[id(item)] for item in in_order(value)]
    if isinstance(value, datetime):
        is_ours = value.utcoffset() is not None and dumped == to_jsonable_python(value)
    elif isinstance(value, _SECRETS):
        is_ours = dumped == str(value) != value.get_secret_value()
    else:
        is_ours = isinstance(value, Iterator) or (
            _is_not_finite(value) and dumped in (None, str(value))
        )
    return value if is_ours else dumped


def _restore_record(record: Any, dumped: dict[str, Any], private: list[Any]) -> Any:
    cls = type(record)
    keys = written_keys(cls)
    if missing := ", ".join(name for name, key in keys.items() if key not in dumped):
        for base in filter(is_record, cls.__mro__[1:]):
            if dumped.keys() == set(written_keys(base).values()):
                declared = f"this {cls.__name__} is declared as {base.__name__}"
                return Refusal(f"{declared}, which would drop {missing}")
    for name, value in fields_of(record).items():
        if (key := keys.get(name, name)) in dumped:
            dumped[key] = _restore(value, dumped[key], private)
    were_set = getattr(record, "__pydantic_fields_set__", keys)
    unset = {key: Unset(key) for name, key in keys.items() if name not in were_set}
    return {unset.get(key, key): data for key, data in dumped.items()} if unset else dumped

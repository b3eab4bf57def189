"""Finds data that a value had, and that its rebuilt copy lacks."""

from collections.abc import Callable, Mapping, Set
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from pydantic import BaseModel, RootModel

from dbos_pg.payloads.fields import aliases_of
from dbos_pg.payloads.records import fields_of, is_record, without_root
from dbos_pg.payloads.refusal import Refusal
from dbos_pg.payloads.writing import SEQUENCES, assume_utc

_SCALARS = frozenset({str, int, float, bool, type(None)})
_STORED_AS_TEXT = (Decimal, date, time, timedelta, UUID, bytes, Enum)


def refuse_losses(
    value: Any, rebuilt: Any, on_untyped: Callable[[type, type], object], in_record: bool = False
) -> None:
    """Raise Refusal if data went missing. `on_untyped` hears of what comes back as plain JSON.

    A hint may normalise a bare value, as 1 to 1.0. A record was normalised when it was built, so a
    field that changes again would change on every trip.
    """
    kind = type(value)
    if kind in _SCALARS and value == rebuilt:
        return
    if isinstance(rebuilt, RootModel):
        refuse_losses(without_root(value), rebuilt.root, on_untyped)
        return
    if type(rebuilt) in (str, dict) and (isinstance(value, _STORED_AS_TEXT) or is_record(kind)):
        on_untyped(kind, type(rebuilt))
    if not is_record(kind) and not isinstance(value, (*SEQUENCES, Mapping, Set)):
        _compare_scalar(value, rebuilt, in_record)
        return
    if rebuilt is None and not isinstance(value, RootModel):
        raise Refusal(f"this {kind.__name__} would come back as None")
    parts, kept = _parts(value, rebuilt)
    if is_record(kind) or is_record(type(rebuilt)):
        in_record = is_record(kind) and is_record(type(rebuilt))
    for key, part in parts.items():
        try:
            if key not in kept:
                raise Refusal("its type hint would drop this key")
            refuse_losses(part, kept[key], on_untyped, in_record)
        except Refusal as refusal:
            raise refusal.under(key) from None


def _compare_scalar(value: Any, rebuilt: Any, in_record: bool) -> None:
    if isinstance(value, (int, Decimal)) and isinstance(rebuilt, float):
        if value != rebuilt and value != Decimal(repr(rebuilt)):
            raise Refusal(f"it would be rounded to the float {rebuilt!r}")
    elif in_record and not (isinstance(value, Enum) and value.value is rebuilt):
        if isinstance(value, datetime) and isinstance(rebuilt, datetime):
            # In the hour that a clock change repeats, `==` between zones is always false.
            value, rebuilt = assume_utc(value) - assume_utc(rebuilt), timedelta()
        if (type(value) is type(rebuilt) or value is None or rebuilt is None) and value != rebuilt:
            raise Refusal("it would come back with a different value")


def _parts(value: Any, rebuilt: Any) -> tuple[Mapping[Any, Any], Mapping[Any, Any]]:
    """The parts of each, under the same keys. Empty where they cannot be matched."""
    name, new_name = type(value).__name__, type(rebuilt).__name__
    if is_record(type(value)) and is_record(type(rebuilt)):
        fields, kept = fields_of(value), fields_of(rebuilt)
        if lost := ", ".join(field for field in fields if field not in kept):
            raise Refusal(f"this {name} would come back as {new_name}, without {lost}")
        if not isinstance(value, type(rebuilt)) and name.split("[")[0] != new_name.split("[")[0]:
            raise Refusal(f"this {name} would come back as {new_name}")
        return fields, kept
    # A model's keys are its serializers' business; a dataclass's are its fields.
    if is_record(type(value)) and not isinstance(value, BaseModel):
        value = fields_of(value)
    if isinstance(value, Mapping) and isinstance(rebuilt, Mapping):
        return value, under_keys_of(value, rebuilt)
    if isinstance(value, Mapping) and is_record(type(rebuilt)) and not _renames(type(rebuilt)):
        return value, fields_of(rebuilt)
    if isinstance(value, (*SEQUENCES, Set)) and isinstance(rebuilt, (*SEQUENCES, Set)):
        if len(rebuilt) < len(value):
            raise Refusal(f"only {len(rebuilt)} of its {len(value)} items would come back")
        if isinstance(value, SEQUENCES) and isinstance(rebuilt, SEQUENCES):
            return dict(enumerate(value)), dict(enumerate(rebuilt))
        if isinstance(rebuilt, Set) and all(is_record(type(each)) for each in rebuilt):
            for item in value:
                if is_record(type(item)) and item not in rebuilt:
                    raise Refusal(f"a {type(item).__name__} in it would not come back the same")
    return {}, {}


def under_keys_of(given: Mapping[Any, Any], rebuilt: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """A hint may change the type of keys, and keeps their order."""
    if len(given) == len(rebuilt) and given.keys() != rebuilt.keys():
        return dict(zip(given, rebuilt.values(), strict=True))
    return rebuilt


def _renames(cls: Any) -> bool:
    """Whether a class may take keys that are not the names of its fields."""
    validators = getattr(getattr(cls, "__pydantic_decorators__", None), "model_validators", {})
    return bool(aliases_of(cls)) or any(each.info.mode != "after" for each in validators.values())

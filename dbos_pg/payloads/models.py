"""A pydantic model as JSON data, by its own serializers, without pydantic's silent losses."""

from collections import deque
from collections.abc import Iterator, Mapping, Set
from datetime import datetime
from decimal import Decimal
from typing import Any

from pydantic import RootModel, Secret, SecretBytes, SecretStr
from pydantic_core import to_jsonable_python

from dbos_pg.payloads.records import field_names, fields_of, is_record
from dbos_pg.payloads.refusal import Refusal
from dbos_pg.payloads.scalars import require_finite, timestamp

SECRETS = (Secret, SecretStr, SecretBytes)
SECRET_REFUSED = "a secret would be stored as asterisks; pass a reference to it instead"


def model_data(model: Any) -> Any:
    dumped = model.__pydantic_serializer__.to_python(
        model, mode="json", by_alias=True, round_trip=True, warnings="error"
    )
    return _audit(model, dumped)


def in_order(items: Any) -> list[Any]:
    """A set's items, in an order that does not depend on the process's hash seed."""
    # Sorting by repr first settles what `<` leaves open, such as sets of sets.
    ordered = sorted(items, key=_stable_repr)
    try:
        return sorted(ordered)
    except (TypeError, ArithmeticError):
        return ordered


def _stable_repr(item: Any) -> str:
    return repr(in_order(item) if isinstance(item, Set) else item)


def _audit(value: Any, dumped: Any) -> Any:
    """Compare a value with what pydantic made of it. A custom serializer's work is left alone."""
    if value is None or isinstance(value, (str, int)):
        return dumped
    if isinstance(value, (float, Decimal)):
        if dumped is None or dumped == str(value):
            require_finite(value)
    elif isinstance(value, datetime):
        if value.utcoffset() is not None and dumped == to_jsonable_python(value):
            return timestamp(value)
    elif isinstance(value, SECRETS):
        if dumped == str(value) != value.get_secret_value():
            raise Refusal(SECRET_REFUSED)
    elif isinstance(value, Iterator):
        raise Refusal(f"a {type(value).__name__} can be read only once")
    elif isinstance(value, RootModel):
        return _audit(value.root, dumped)
    elif isinstance(dumped, dict):
        if is_record(type(value)):
            return _audit_record(value, dumped)
        if isinstance(value, Mapping):
            return _audit_mapping(value, dumped)
    elif isinstance(value, (list, tuple, deque, Set)) and isinstance(dumped, list):
        return _audit_items(value, dumped) if len(value) == len(dumped) else dumped
    return dumped


def _audit_at(step: object, value: Any, dumped: Any) -> Any:
    try:
        return _audit(value, dumped)
    except Refusal as refusal:
        raise refusal.under(step) from None


def _audit_items(items: Any, dumped: list[Any]) -> list[Any]:
    audited = [_audit_at(index, item, dumped[index]) for index, item in enumerate(items)]
    if isinstance(items, Set):
        by_identity = dict(zip(map(id, items), audited, strict=True))
        return [by_identity[id(item)] for item in in_order(items)]
    return audited


def _audit_mapping(mapping: Mapping[Any, Any], dumped: dict[str, Any]) -> dict[str, Any]:
    if len(mapping) == len(dumped):
        pairs = zip(mapping.items(), dumped, strict=True)
        # String keys are matched by name, since a serializer may have reordered them.
        return {
            stored: _audit_at(key, mapping.get(stored, item), dumped[stored])
            for (key, item), stored in pairs
        }
    if len(to_jsonable_python(dict.fromkeys(mapping))) < len(mapping):
        raise Refusal("two of its keys are stored as the same string")
    return dumped


def _audit_record(record: Any, dumped: dict[str, Any]) -> dict[str, Any]:
    cls = type(record)
    keys = _stored_keys(cls)
    if missing := [name for name, key in keys.items() if key not in dumped]:
        for base in filter(is_record, cls.__mro__[1:]):
            if dumped.keys() == set(_stored_keys(base).values()):
                raise Refusal(
                    f"this {cls.__name__} is declared as {base.__name__}, "
                    f"which would drop {', '.join(missing)}"
                )
    for name, value in fields_of(record).items():
        if (key := keys.get(name, name)) in dumped:
            dumped[key] = _audit_at(name, value, dumped[key])
    return dumped


def _stored_keys(cls: Any) -> dict[str, str]:
    """The key that pydantic writes for each field."""
    declared = getattr(cls, "__pydantic_fields__", None) or getattr(cls, "model_fields", None)
    if not declared:
        return {name: name for name in field_names(cls)}
    return {
        name: field.serialization_alias or name
        for name, field in declared.items()
        if not field.exclude
    }

"""Dataclasses and pydantic models, seen alike as named fields."""

import dataclasses
from typing import Any

from pydantic import BaseModel, RootModel
from pydantic.dataclasses import is_pydantic_dataclass


def is_record(cls: type) -> bool:
    return issubclass(cls, BaseModel) or dataclasses.is_dataclass(cls)


def is_model(cls: type) -> bool:
    """Whether pydantic built the class, which then has a config of its own."""
    return issubclass(cls, BaseModel) or is_pydantic_dataclass(cls)


def field_names(cls: Any) -> list[str]:
    if issubclass(cls, BaseModel):
        return list(cls.model_fields)
    return [field.name for field in dataclasses.fields(cls)]


def fields_of(record: Any) -> dict[str, Any]:
    fields = {name: getattr(record, name) for name in field_names(type(record))}
    return fields | (getattr(record, "__pydantic_extra__", None) or {})


def written_keys(cls: Any) -> dict[str, str]:
    """The key that each field is stored under."""
    if not (declared := getattr(cls, "__pydantic_fields__", None)):
        return {name: name for name in field_names(cls)}
    return {name: it.serialization_alias or name for name, it in declared.items() if not it.exclude}


def without_root(value: Any) -> Any:
    return without_root(value.root) if isinstance(value, RootModel) else value

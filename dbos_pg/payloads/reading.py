"""Reads stored JSON as a type, and finds what pydantic silently drops from it or adds to it."""

import json
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from operator import or_
from typing import Any, NamedTuple

from pydantic import TypeAdapter
from pydantic_core import ValidationError

from dbos_pg.payloads.data_loss import refuse_losses, under_keys_of
from dbos_pg.payloads.fields import (
    Field,
    Path,
    declared_fields,
    has_factory,
    is_record_schema,
    nodes,
    respell,
)
from dbos_pg.payloads.records import without_root
from dbos_pg.payloads.refusal import Refusal, spell
from dbos_pg.payloads.validators import validator_for
from dbos_pg.payloads.writing import SEQUENCES, UNSET_MARK, Unset, write

decode = json.JSONDecoder().decode


class Reading(NamedTuple):
    value: Any
    # If set, the text to store instead, so that every later reader gets this value.
    completed: str | None = None
    # What is warned of, or refused when strict.
    doubts: Sequence[str] = ()


def parse_marked(text: str) -> Any:
    """Like `json.loads`, but keys with the mark are Unset."""
    if UNSET_MARK not in text:
        return decode(text)

    # No key that we write ends in a lone surrogate.
    def unmarked(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        return {Unset(key[:-1]) if key.endswith("\udfff") else key: it for key, it in pairs}

    return json.loads(text.replace(UNSET_MARK, '\udfff":'), object_pairs_hook=unmarked)


@dataclass
class _Findings:
    has_marks: bool
    dropped: list[Path] = field(default_factory=list)
    # Each field that a factory filled, with the data that lacks it and the record that has it.
    made: list[tuple[Any, Field, Any]] = field(default_factory=list)
    # True if some of those records are copies, whose factories made other values.
    has_copies: bool = False


class Reader:
    def __init__(self, type_: Any) -> None:
        adapter = TypeAdapter(type_)
        adapter.rebuild()  # Raises, with its name, if a class refers to one that is not defined.
        self._schema: Any = adapter.core_schema
        self.validate = validator_for(self._schema).validate_json
        parts = list(nodes(self._schema))
        records = [each for each in parts if is_record_schema(each)]
        self._fields = {each["cls"]: declared_fields(each) for each in records}
        # The records that read each field from the key of its own name.
        self._plain_keys = {
            cls: {each.name for each in fields}
            for cls, fields in self._fields.items()
            if all(each.paths == [[each.name]] for each in fields)
        }
        # pydantic's default is to ignore other keys, but only a class that says so has chosen to.
        self._open = {
            each["cls"] for each in records if each.get("config", {}).get("extra_fields_behavior")
        }
        self.has_records = bool(records) or any(each.get("type") == "typed-dict" for each in parts)
        self.has_decimals = any(each.get("type") == "decimal" for each in parts)
        self._has_factories = any(map(has_factory, parts))
        self._may_reshape = any("function" in it or it.get("custom_init") for it in parts)

    def read(self, text: str) -> Reading:
        try:
            reading = self._read(text)
        except ValidationError:
            if (respelled := self._read_respelled(text)) is None:
                raise
            return respelled
        respelled = self._read_respelled(text) if reading.doubts else None
        return respelled if respelled and len(respelled.doubts) < len(reading.doubts) else reading

    def _read_respelled(self, text: str) -> Reading | None:
        """With one-way aliases, a model does not read what it writes."""
        shared = {each["ref"]: each for each in self._schema.get("definitions", ())}
        with suppress(Exception):
            if respell(self._schema, data := parse_marked(text), shared):
                reading = self._read(text := write(data))
                return reading._replace(completed=reading.completed or text)
        return None

    def _read(self, text: str, may_complete: bool = True) -> Reading:
        value, data = self.validate(text), parse_marked(text)
        self._visit(data, value, [], found := _Findings(UNSET_MARK in text))
        dropped, made = found.dropped, found.made
        if made and not may_complete:
            raise Refusal("a validator ignores what was added")
        if made:
            with suppress(Exception):
                for holder, each, record in made:
                    is_unset = hasattr(record, "model_fields_set")
                    each.put(holder, _as_stored(record, each), is_unset=is_unset)
                reading = self._read(completed := write(data), False)
                # A validator may change a value that is given, and leave a default alone.
                if not found.has_copies:
                    refuse_losses(value, reading.value, lambda *_: None, True)
                return reading._replace(completed=completed)
        doubts = [
            f"its type has no field {spell(path).removeprefix('.')}, so that is dropped"
            for path in (self._confirmed(text, dropped) if self._may_reshape else dropped)
        ]
        try:
            if made:
                raise Refusal("").under(made[0][1].name)
            if self._has_factories:
                refuse_losses(value, self.validate(text), lambda *_: None, True)
        except Refusal as refusal:
            place = spell(refusal.path).removeprefix(".") or "part of it"
            doubts.append(f"a default factory makes {place} anew at each read")
        return Reading(value, None, doubts)

    def _confirmed(self, text: str, dropped: list[Path]) -> list[Path]:
        """A validator may have used a key that no field has, and only pydantic knows."""
        try:
            if dropped:
                self.validate(text, extra="forbid")
        except ValidationError as error:
            unknown = {line["loc"][-1] for line in error.errors() if line["loc"]}
            return [path for path in dropped if path[-1] in unknown]
        return []

    def _visit(self, data: Any, value: Any, at: Path, found: _Findings) -> None:
        """Go through stored data beside the value that was built from it."""
        keys = self._plain_keys.get(type(value))
        if keys and type(data) is dict and data.keys() == keys and not found.has_marks:
            # Most records have just their fields, and a long history has many.
            for key, item in data.items():
                if type(item) in (dict, list):
                    self._visit(item, getattr(value, key, None), [*at, key], found)
            return
        parts: list[tuple[Path, Any, Any]] = []
        value = without_root(value)
        if type(data) is dict and (fields := self._fields.get(type(value))) is not None:
            read, absent, unset = set(), set(), _unset_in(data)
            were_set: set[str] = getattr(value, "__pydantic_fields_set__", set())
            for each in fields:
                if place := each.find(data):
                    path, holder = place
                    read.add(path[0])
                    parts.append((path, holder[path[-1]], getattr(value, each.name, None)))
                    if path[-1] in (unset if holder is data else _unset_in(holder)):
                        were_set.discard(each.name)
                    continue
                absent.add(each.written_key)
                if each.has_factory and each.name not in were_set:
                    found.made.append((data, each, value))
            meant = absent if type(value) in self._open else data
            found.dropped += [[*at, str(key)] for key in data if key in meant and key not in read]
        elif type(data) is dict and isinstance(value, Mapping):
            kept = under_keys_of(data, value)
            found.dropped += [[*at, str(key)] for key in data if key not in kept]
            parts = [([key], item, kept[key]) for key, item in data.items() if key in kept]
        elif type(data) is list and isinstance(value, (*SEQUENCES, Set)):
            if isinstance(value, Set) or len(value) != len(data):
                classes = tuple(sorted(set(map(type, value)), key=str))
                own = {each: each for each in value} if isinstance(value, Set) else {}
                copies = [_read_alone(item, classes) for item in data]
                value = [own.get(each, each) for each in copies] if own else copies
                found.has_copies |= any(it is not None and not (own and it in own) for it in value)
            parts = [([n], *pair) for n, pair in enumerate(zip(data, value, strict=True))]
        for path, item, part in parts:
            if type(item) in (dict, list):
                self._visit(item, part, at + path, found)


_reader_of = lru_cache(maxsize=256)(Reader)


def _as_stored(record: Any, made: Field) -> Any:
    try:
        return parse_marked(write(record))[made.written_key]
    except Refusal:  # Another field may be a secret.
        return parse_marked(write(getattr(record, made.name)))


def _unset_in(data: Any) -> set[str]:
    return {key for key in data if type(key) is Unset}


def _read_alone(item: Any, classes: tuple[type, ...]) -> Any:
    """An item of a set has lost its place, so it is built again."""
    with suppress(Exception):
        if type(item) is dict:
            return _reader_of(reduce(or_, classes)).validate(write(item))
    return None

"""The fields that a workflow's JSON Schema asks for, and the arguments that they make.

Schemas come from any worker, so whatever is not understood becomes a box of JSON.
"""

import json
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple

from dbos_pg.db.calls import to_json
from dbos_pg.payloads.numbers import rounding_doubts
from dbos_pg.ui import value_parsing

Schema = dict[str, Any]

MAX_FIELDS = 100
ABSENT, NULL, EMPTY, REFUSED = "absent", "null", "empty", "refused"


class Kind(NamedTuple):
    label: str
    # The element that asks for it: `line`, `lines`, `code`, `date` or `choice`.
    control: str
    to_json: Callable[[str], str]
    example: str = ""


TEXT = Kind("text", "lines", value_parsing.text)
JSON = Kind("JSON", "code", value_parsing.any_json)
CHOICE = Kind("", "choice", str)
DECIMAL = Kind("exact decimal", "line", value_parsing.decimal)
_NUMBERS = {
    "integer": Kind("whole number", "line", value_parsing.integer),
    "number": Kind("number", "line", value_parsing.number),
}
_FORMATS = {
    "date": Kind("date", "date", value_parsing.day),
    "date-time": Kind(
        "time, in UTC unless it has an offset", "line", value_parsing.instant, "2026-01-31 09:00Z"
    ),
    "time": Kind("time of day", "line", value_parsing.time_of_day, "09:30"),
    "duration": Kind("duration", "line", value_parsing.duration, "1h30m"),
    "binary": Kind("bytes, in base64 unless a model's config differs", "line", to_json),
    "uuid": Kind("UUID", "line", value_parsing.identifier),
}
_BOUNDS = {
    "minimum": (operator.ge, "at least"),
    "maximum": (operator.le, "at most"),
    "exclusiveMinimum": (operator.gt, "more than"),
    "exclusiveMaximum": (operator.lt, "less than"),
}
_LENGTHS = {"minLength": (operator.ge, "at least"), "maxLength": (operator.le, "at most")}
_BRACKETS = {"array": "[…]", "object": "{…}"}


@dataclass(frozen=True)
class Field:
    name: str
    kind: Kind
    schema: Schema = field(default_factory=dict)
    description: str = ""
    # What an empty box may stand for, with its label. The first is the usual one.
    if_empty: dict[str, str] = field(default_factory=dict)
    # The JSON of each value that may be chosen, with its label.
    choices: dict[str, str] = field(default_factory=dict)
    example: str = ""
    may_hold_decimals: bool = False

    def read(self, typed: str, if_empty: str | None) -> str | None:
        """Its JSON, or None to leave it out. Raises ValueError."""
        if self.kind is not TEXT:
            typed = typed.strip()
        if not typed:
            meaning = if_empty or next(iter(self.if_empty), None)
            if meaning == REFUSED or meaning not in self.if_empty:
                raise ValueError("This is required.")
            if meaning != EMPTY:
                return None if meaning == ABSENT else "null"
        value = self.kind.to_json(typed)
        if self.kind is CHOICE and value not in self.choices:
            raise ValueError("This is not one of the choices.")
        if self.kind is TEXT:
            self._check(len(json.loads(value)), _LENGTHS, "Its length must be")
        elif self.kind in (DECIMAL, *_NUMBERS.values()):
            self._check(Decimal(typed), _BOUNDS, "This must be")
        elif self.kind is JSON:
            self._check_json(value)
        return value

    def _check(self, amount: Decimal | int, limits: Mapping[str, Any], opening: str) -> None:
        for keyword, (holds, words) in limits.items():
            limit = self.schema.get(keyword)
            if type(limit) in (int, float) and not holds(amount, Decimal(str(limit))):
                raise ValueError(f"{opening} {words} {str(limit).removesuffix('.0')}.")

    def _check_json(self, value: str) -> None:
        shape = str(self.schema.get("type"))
        is_null = value == "null" and NULL in self.if_empty
        if shape in _BRACKETS and value[0] != _BRACKETS[shape][0] and not is_null:
            raise ValueError(f"This must be a JSON {shape}: {_BRACKETS[shape]}")
        if self.may_hold_decimals and (doubts := rounding_doubts(value)):
            raise ValueError(f"Here {doubts[0]}.")


@dataclass(frozen=True)
class ArgumentForm:
    fields: list[Field]
    # Where the fields' JSON goes. Those of a sole record are one argument.
    opening: str = ""
    closing: str = ""
    # If set, the one field holds all the arguments.
    is_json: bool = False

    def read(self, typed: Callable[[str], str | None]) -> tuple[str, dict[str, str]]:
        """The arguments as JSON, and the problem with each box that has one."""
        values, problems = {}, {}
        for each in self.fields:
            box = f"arg.{each.name}"
            try:
                value = each.read(typed(box) or "", typed(f"empty.{each.name}"))
            except ValueError as error:
                problems[box] = str(error)
                continue
            if value is not None:
                values[each.name] = value
        if self.is_json:
            return next(iter(values.values()), "[]"), problems
        members = ",".join(f"{to_json(name)}:{value}" for name, value in values.items())
        return f"{self.opening}{{{members}}}{self.closing}", problems


def argument_form(schema: Any, parameters: Any, *, as_json: bool = False) -> ArgumentForm:
    """`parameters` are the catalogue's, which say how the workflow takes a sole record."""
    root, parameters = _as_schema(schema), _as_schema(parameters)
    if as_json or not _has_fields(root):
        names = dict.fromkeys([*parameters.get("positional", ()), *parameters.get("named", ())])
        whole = Field(
            "arguments",
            JSON,
            description="An array of positional arguments, or an object of named ones."
            + (f" It takes {', '.join(names)}." if names else ""),
            if_empty={ABSENT: "no arguments"},
            may_hold_decimals=_has_decimals(root),
        )
        return ArgumentForm([whole], is_json=True)

    if len(root["properties"]) == 1 and _required(root):
        [(name, sole)] = root["properties"].items()
        if _has_fields(record := _resolved(sole, root)) and record["properties"]:
            # By name, it could be mistaken for a field that is called the same.
            around = ("[", "]") if parameters.get("positional") else (f"{{{to_json(name)}:", "}")
            return ArgumentForm(_fields(record, root), *around)
    return ArgumentForm(_fields(root, root))


def _has_fields(schema: Schema) -> bool:
    return isinstance(named := schema.get("properties"), dict) and len(named) <= MAX_FIELDS


def _fields(record: Schema, root: Schema) -> list[Field]:
    return [
        _field(name, _resolved(schema, root), name in _required(record), root)
        for name, schema in record["properties"].items()
    ]


def _field(name: str, declared: Schema, is_required: bool, root: Schema) -> Field:
    options = _options(declared, root)
    others = [option for option in options if option.get("type") != "null"]
    kind, choices = _kind(others)
    schema = others[0] if len(others) == 1 or kind is DECIMAL else {}

    if_empty = {}
    if not is_required:
        shown = to_json(declared["default"]) if "default" in declared else None
        if_empty[ABSENT] = f"its default, {shown[:60]}" if shown else "its default"
    if len(others) < len(options):
        if_empty[NULL] = "null"
    if kind is TEXT:
        # A required box that is empty was more likely overlooked than meant.
        if_empty = {**(if_empty or {REFUSED: "refuse the form"}), EMPTY: "empty text"}
    if kind is CHOICE and NULL in if_empty:
        choices["null"] = if_empty.pop(NULL)

    return Field(
        name,
        kind,
        schema,
        str(declared.get("description") or ""),
        if_empty,
        choices,
        kind.example or (_outline(schema, root) if kind is JSON else ""),
        may_hold_decimals=_has_decimals(root),
    )


def _options(schema: Schema, root: Schema) -> list[Schema]:
    if isinstance(options := schema.get("anyOf"), list):
        return [_resolved(option, root) for option in options]
    if isinstance(types := schema.get("type"), list):
        return [{**schema, "type": each} for each in types]
    return [schema]


def _kind(options: list[Schema]) -> tuple[Kind, dict[str, str]]:
    match options:
        case [{"enum": list(values)}]:
            return CHOICE, _choices(values)
        case [{"const": value}]:
            return CHOICE, _choices([value])
        case [{"type": "boolean"}]:
            return CHOICE, _choices([True, False])
        case [{"type": "integer" | "number" as name}]:
            return _NUMBERS[name], {}
        case [{"type": "number"}, {"type": "string", "format": "decimal"}]:
            return DECIMAL, {}
        case [{"type": "string"} as schema]:
            return _FORMATS.get(str(schema.get("format")), TEXT), {}
    return JSON, {}


def _choices(values: list[Any]) -> dict[str, str]:
    # Quotes are only needed to tell "1" from 1, and to show text that is blank.
    is_plain = all(isinstance(value, str) and value.strip() for value in values)
    return {json.dumps(value): value if is_plain else to_json(value) for value in values}


def _outline(schema: Schema, root: Schema) -> str:
    if schema.get("type") == "array":
        return f"[{_members(_resolved(schema.get('items'), root)) or '…'}]"
    return _members(schema) or _BRACKETS.get(str(schema.get("type")), '"text", 12.5 or {…}')


def _members(schema: Schema) -> str:
    names = ", ".join(f"{to_json(name)}: …" for name in _as_schema(schema.get("properties")))
    return names and f"{{{names}}}"


def _has_decimals(root: Schema) -> bool:
    return '"format":"decimal"' in to_json(root)


def _required(record: Schema) -> list[Any]:
    return required if isinstance(required := record.get("required"), list) else []


def _resolved(given: Any, root: Schema) -> Schema:
    schema = _as_schema(given)
    name = str(schema.get("$ref", "")).removeprefix("#/$defs/")
    return {**_as_schema(_as_schema(root.get("$defs")).get(name)), **schema}


def _as_schema(given: Any) -> Schema:
    return given if isinstance(given, dict) else {}

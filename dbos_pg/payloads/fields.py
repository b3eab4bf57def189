"""What a core schema says of its records' fields: where in stored JSON each is read from."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from dbos_pg.payloads.records import written_keys
from dbos_pg.payloads.writing import Unset

Path = list[Any]

CHILDREN = (
    *("arguments_schema", "choices", "extras_schema", "fields", "items_schema", "json_schema"),
    *("keys_schema", "lax_schema", "python_schema", "schema", "steps", "strict_schema"),
    "values_schema",
)
_RAW = ("function-before", "function-plain", "function-wrap")


class Field(NamedTuple):
    name: str
    # Where it is looked for, in turn.
    paths: list[Path]
    written_key: str
    schema: Any
    has_factory: bool

    def find(self, data: dict[str, Any]) -> tuple[Path, Any] | None:
        """The path that it has in this data, and the object or array that holds it."""
        for path in self.paths:
            inner: Any = data
            for step in path:
                holder = inner
                if not isinstance(holder, list if isinstance(step, int) else dict):
                    break
                try:
                    inner = holder[step]
                except LookupError:
                    break
            else:
                return path, holder
        return None

    def put(self, data: Any, value: Any, *, is_unset: bool) -> None:
        path = self.paths[0]
        for step, following in zip(path, [*path[1:], None], strict=True):
            if isinstance(step, int):
                data += [None] * (max(step + 1, -step) - len(data))
            if following is None:
                data[Unset(step) if is_unset and isinstance(step, str) else step] = value
            elif (data[step] if isinstance(step, int) else data.get(step)) is None:
                data[step] = [] if isinstance(following, int) else {}
            data = data[step]


def children(node: Any) -> Iterator[tuple[Any, Any]]:
    """The schemas directly inside one, each with its name if it is a field, or else its key."""
    for key in ("definitions", *CHILDREN):
        inside = node.get(key, [])
        if isinstance(inside, dict) and key in ("fields", "choices"):
            yield from inside.items()
            continue
        for child in inside if isinstance(inside, list) else [inside]:
            child = child[0] if isinstance(child, tuple) else child
            if isinstance(child, dict):
                yield child.get("name", key), child


def nodes(node: Any) -> Iterator[Any]:
    yield node
    for _, child in children(node):
        yield from nodes(child)


def is_record_schema(node: Any) -> bool:
    return node.get("type") in ("model", "dataclass")


def has_factory(node: Any) -> bool:
    return node.get("default_factory", list) not in (list, dict, set, tuple, frozenset)


def declared_fields(record: Any) -> list[Field]:
    """The fields of a model's or a dataclass's schema."""
    config, keys = record.get("config", {}), written_keys(record["cls"])
    node, fields = record, []
    while node["type"] not in ("model-fields", "dataclass-args"):
        if record.get("root_model") or (node := node.get("schema")) is None:
            return []
    for name, field in children(node):
        if field.get("type") in ("model-field", "dataclass-field"):
            alias = config.get("validate_by_alias", True) and field.get("validation_alias")
            paths: Any = [alias] if isinstance(alias, str) else alias or [name]
            paths = paths if isinstance(paths[0], list) else [paths]
            if config.get("validate_by_name") or config.get("populate_by_name"):
                paths = [*paths, [name]]
            is_made = name in keys and has_factory(field["schema"])
            fields.append(Field(name, paths, keys.get(name, name), field["schema"], is_made))
    return fields


@lru_cache(maxsize=256)
def aliases_of(cls: type) -> set[str]:
    """The keys that a record reads, other than its fields' own names."""
    with suppress(Exception):  # It may need the config of a model around it.
        own = next(it for it in nodes(TypeAdapter(cls).core_schema) if it.get("cls") is cls)
        return {path[0] for it in declared_fields(own) for path in it.paths if path != [it.name]}
    return set()


def describe_fields(cls: type, hint: Any) -> dict[str, Any]:
    """The keys that a record takes, and those that it needs, as `Arguments.describe` gives them."""
    schema = list(nodes(TypeAdapter(hint).core_schema))
    own = next(it for it in schema if it.get("cls") is cls)
    fields = declared_fields(own)
    # A validator that sees the raw input may take any keys.
    if not fields or own.get("custom_init") or any(it.get("type") in _RAW for it in schema):
        return {"more_named": True}
    keys = {it.name: {it.written_key, *(str(path[0]) for path in it.paths)} for it in fields}
    return {
        "named": sorted(set().union(*keys.values())),
        "required": [
            it.written_key
            for it in fields
            if len(keys[it.name]) == 1 and it.schema["type"] != "default" and _is_given(cls, it)
        ],
        "more_named": own.get("config", {}).get("extra_fields_behavior") in ("allow", "ignore"),
    }


def _is_given(cls: type, field: Field) -> bool:
    declared = getattr(cls, "__dataclass_fields__", {}).get(field.name)
    return declared is None or bool(declared.init)


def respell(node: Any, data: Any, shared: dict[str, Any]) -> bool:
    """Move fields from the keys that records write to those that they read. True if any moved."""
    if not isinstance(data, (dict, list)):
        return False
    node, moved = shared.get(node.get("schema_ref"), node), []
    inside = [(key, child) for key, child in children(node) if key != "definitions"]
    if isinstance(data, dict) and is_record_schema(node) and (fields := declared_fields(node)):
        # One field may write the key that another reads, so all are taken out first.
        keys, is_whole = {key: key for key in data}, _has_written(node, data, shared)
        moving = [it for it in fields if it.written_key in data and (is_whole or not it.find(data))]
        moved = [(it, data.pop(it.written_key)) for it in moving if it.paths[0] != [it.written_key]]
        for field, value in moved:
            field.put(data, value, is_unset=type(keys[field.written_key]) is Unset)
        parts = [(it.schema, at[1][at[0][-1]]) for it in fields if (at := it.find(data))]
    elif node["type"] == "typed-dict" and isinstance(data, dict):
        parts = [(child, data.get(key)) for key, child in inside]
    elif node["type"] == "tuple" and len(inside) > 1:
        parts = [(child, item) for (_, child), item in zip(inside, data, strict=False)]
    elif each := [child for key, child in inside if key in ("items_schema", "values_schema")]:
        parts = [(each[0], item) for item in (data if isinstance(data, list) else data.values())]
    else:
        parts = [(child, data) for _, child in inside]
        parts = [part for part in parts if _has_written(*part, shared)][:1] or parts
    return any([moved, *(respell(child, part, shared) for child, part in parts)])


def _has_written(node: Any, data: Any, shared: dict[str, Any]) -> bool:
    """Whether this is just what a record would write, which tells a union's members apart."""
    while not is_record_schema(node := shared.get(node.get("schema_ref"), node)):
        if (node := node.get("schema")) is None:
            return False
    tags = {it.written_key: it.schema.get("schema", it.schema) for it in declared_fields(node)}
    return (
        isinstance(data, dict)
        and data.keys() == set(written_keys(node["cls"]).values())
        and all(data[key] in tags.get(key, {}).get("expected", [data[key]]) for key in data)
    )

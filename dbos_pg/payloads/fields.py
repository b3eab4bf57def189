"""What a core schema says of its records' fields: where in stored JSON each is read from."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from dbos_pg.payloads.records import written_keys
from dbos_pg.payloads.writing import Unset

Path = list[Any]

CHILDREN = (
    *("arguments_schema", "choices", "extras_schema", "fields", "items_schema", "json_schema"),
    *("keys_schema", "lax_schema", "python_schema", "schema", "steps", "strict_schema"),
    "values_schema",
)


class Field(NamedTuple):
    name: str
    # Where it is looked for, in turn.
    paths: list[Path]
    written_key: str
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


def declared_fields(record: Any) -> dict[str, tuple[Field, Any]]:
    """The fields of a model's or a dataclass's schema, with their own schemas."""
    config, keys = record.get("config", {}), written_keys(record["cls"])
    node, fields = record, {}
    while node["type"] not in ("model-fields", "dataclass-args"):
        if record.get("root_model") or (node := node.get("schema")) is None:
            return {}
    for name, field in children(node):
        if field.get("type") in ("model-field", "dataclass-field"):
            alias = config.get("validate_by_alias", True) and field.get("validation_alias")
            paths: Any = [alias] if isinstance(alias, str) else alias or [name]
            paths = paths if isinstance(paths[0], list) else [paths]
            if config.get("validate_by_name") or config.get("populate_by_name"):
                paths = [*paths, [name]]
            is_made = name in keys and has_factory(field["schema"])
            fields[name] = Field(name, paths, keys.get(name, name), is_made), field
    return fields


def respell(node: Any, data: Any, shared: dict[str, Any]) -> bool:
    """Move fields from the keys that records write to those that they read. True if any moved."""
    inside: list[tuple[Any, Any]] = []
    has_moved = False
    if not isinstance(data, (dict, list)):
        return False
    if node.get("type") == "definition-ref":
        inside = [(shared[node["schema_ref"]], data)]
    elif isinstance(data, dict) and is_record_schema(node) and (fields := declared_fields(node)):
        for field, schema in fields.values():
            keys = [key for key in data if key == field.written_key]
            if keys and not field.find(data):
                field.put(data, data.pop(keys[0]), is_unset=type(keys[0]) is Unset)
                has_moved = True
            if found := field.find(data):
                inside.append((schema, found[1][found[0][-1]]))
    else:
        for key, child in children(node):
            if key in ("items_schema", "values_schema"):
                inside += [
                    (child, it) for it in (data if isinstance(data, list) else data.values())
                ]
            elif child.get("type") == "typed-dict-field":
                inside.append((child, data.get(key) if isinstance(data, dict) else None))
            elif key != "definitions":
                inside.append((child, data))
    return any([has_moved, *(respell(child, part, shared) for child, part in inside)])

"""pydantic's validator for a type, taught the stored forms of bytes and times."""

from typing import Any

from pydantic_core import CoreConfig, SchemaValidator, core_schema

from dbos_pg.payloads.fields import CHILDREN
from dbos_pg.payloads.records import is_model
from dbos_pg.payloads.writing import assume_utc

_CONFIG = CoreConfig(val_json_bytes="base64")
_ADAPTED = ":portable"


def validator_for(schema: Any) -> SchemaValidator:
    adapted = _adapt(schema)
    if schema["type"] == "definitions":
        # A dataclass may be used both inside a model and outside, so both readings are kept.
        adapted["definitions"] = schema["definitions"] + [
            _adapt(shared) | {"ref": shared["ref"] + _ADAPTED} for shared in schema["definitions"]
        ]
    return SchemaValidator(adapted, _CONFIG)


def _adapt(node: Any) -> Any:
    """Copy a core schema, down to the models in it, which read by their own config."""
    if isinstance(node, (list, tuple)):
        return type(node)(map(_adapt, node))
    if not isinstance(node, dict):
        return node
    kind = node.get("type")
    if kind in ("model", "dataclass") and is_model(node["cls"]):
        return node
    if kind == "datetime" and "tz_constraint" not in node:
        return core_schema.no_info_after_validator_function(assume_utc, node)

    copy = dict(node)
    for key in node.keys() & CHILDREN:
        if key in ("fields", "choices") and isinstance(node[key], dict):
            copy[key] = {name: _adapt(child) for name, child in node[key].items()}
        else:
            copy[key] = _adapt(node[key])
    if kind in ("dataclass", "typed-dict"):
        copy["config"] = node.get("config", {}) | _CONFIG
    elif kind == "union":
        # Many a word is valid base64, so bytes are the last reading to try.
        copy["choices"].sort(key=lambda choice: choice == core_schema.bytes_schema())
    elif kind == "definition-ref":
        copy["schema_ref"] += _ADAPTED
    elif kind == "generator":
        # pydantic checks an Iterable's items only as they are read, which is too late.
        copy["type"] = "list"
    return copy

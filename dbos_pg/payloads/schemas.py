"""JSON Schemas of a workflow's arguments and result, for callers in other languages."""

import json
import warnings
from collections.abc import Callable
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core.core_schema import DecimalSchema

from dbos_pg.payloads.hints import Hint


def arguments_schema(function: Callable[..., Any]) -> str | None:
    return _schema(lambda: function)


def result_schema(returns: Hint) -> str | None:
    def resolved() -> Any:
        returns.resolve()
        return returns.type

    return _schema(resolved)


def _schema(subject: Callable[[], Any]) -> str | None:
    """None where the hints have no schema: a workflow with such hints may still run."""
    try:
        with warnings.catch_warnings(action="ignore"):
            schema = TypeAdapter(subject()).json_schema(schema_generator=_MarkingDecimals)
            return json.dumps(schema, allow_nan=False)
    except Exception:
        return None


class _MarkingDecimals(GenerateJsonSchema):
    """Unmarked, a Decimal looks like `float | str`, though only its text is exact."""

    def decimal_schema(self, schema: DecimalSchema) -> JsonSchemaValue:
        described = super().decimal_schema(schema)
        for option in described.get("anyOf", [described]):
            if option.get("type") == "string":
                option["format"] = "decimal"
        return described

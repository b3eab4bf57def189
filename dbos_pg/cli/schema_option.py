"""`--schema`, which every command takes."""

import functools
import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Annotated, Any

from dbos_pg.cli.options import text_option
from dbos_pg.db.schema_name import checked_schema

Schema = Annotated[
    str | None,
    text_option("--schema", help="The engine's schema. Without it, DBOS_SCHEMA or dbos."),
]


def with_schema(command: Callable[..., None]) -> Callable[..., None]:
    """Sets DBOS_SCHEMA, for the command's connections and for the programs that it starts.

    A command that has a parameter `schema` is also given the option's value.
    """
    signature = inspect.signature(command)
    takes_it = "schema" in signature.parameters

    @functools.wraps(command)
    def wrapper(**given: Any) -> None:
        schema = given["schema"] if takes_it else given.pop("schema")
        name = checked_schema(schema)
        with nullcontext() if schema is None else environment(DBOS_SCHEMA=name):
            command(**given)

    if not takes_it:
        kind = inspect.Parameter.KEYWORD_ONLY
        option = inspect.Parameter("schema", kind, default=None, annotation=Schema)
        wrapper.__signature__ = signature.replace(  # type: ignore[attr-defined]
            parameters=[*signature.parameters.values(), option]
        )
        wrapper.__annotations__ = {**command.__annotations__, "schema": Schema}
    return wrapper


@contextmanager
def environment(**variables: str) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)

"""One request's connection and transaction.

There is no pool, because a mounted app is never told to start or to shut down.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.rows import namedtuple_row
from psycopg.types.datetime import TimestamptzLoader

from dbos_pg.db import citus
from dbos_pg.db.calls import Call
from dbos_pg.db.connection import Connection, Settings, open_connection, unavailable
from dbos_pg.db.database import explained
from dbos_pg.db.schema_name import command_option, migrate_command, quoted
from dbos_pg.errors import DBOSError, SchemaError

Row = Any

TIMEOUT_SECONDS = 15
NEVER = datetime.max.replace(tzinfo=UTC)
_SETTINGS = (
    f"set local statement_timeout = '{TIMEOUT_SECONDS}s'; set local jit = off; "
    "set local timezone = 'UTC'; set local datestyle = 'ISO'; "
    "set local intervalstyle = 'postgres'; set local client_min_messages = warning"
)
_MAY = """
    select coalesce(bool_or(has_function_privilege(oid, 'execute')), false)
        and not pg_is_in_recovery() as may
    from pg_catalog.pg_proc where pronamespace = 'dbos'::regnamespace and proname = %s
"""


class Forbidden(DBOSError):
    """The dashboard's database role lacks a right."""


class Store:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.schema, self.sql_name = connection.schema, quoted(connection.schema)
        self.command_option = command_option(connection.schema)
        # The code of each.
        self.warnings: list[str] = []
        self._warning_texts: list[str] = []
        self._rights: dict[str, bool] = {}
        connection.add_notice_handler(self._note)

    def _note(self, warning: psycopg.errors.Diagnostic) -> None:
        self.warnings.append(warning.sqlstate or "")
        said = filter(None, (warning.message_primary, warning.message_hint))
        self._warning_texts.append(" ".join(map(_sentence, said)))

    def with_warnings(self, outcome: str) -> str:
        return " ".join([outcome, *(f"Warning: {text}" for text in self._warning_texts)])

    @property
    def is_coordinator(self) -> bool:
        return citus.is_coordinator(self._connection)

    def nodes(self) -> list[citus.Node]:
        return citus.nodes(self._connection)

    @property
    def silent_nodes(self) -> list[str]:
        """What has been said of the nodes whose rows are left out."""
        said = zip(self.warnings, self._warning_texts, strict=True)
        return sorted({text for code, text in said if code == "01DD1"})

    def query(self, statement: str, *parameters: object) -> list[Row]:
        return self._connection.rows(statement, parameters, row_factory=namedtuple_row)

    def call(self, function: str, columns: str = "*", /, **arguments: object) -> list[Row]:
        call = Call(function, **arguments)
        return self.query(f"select {columns} from ({call.statement}) as called", *call.parameters)

    def run(self, statement: str) -> None:
        """For a statement that the engine wrote."""
        self._connection.execute(statement.encode())

    def now(self) -> datetime:
        """The engine's clock, which every stored time is on. One reading serves a request."""
        return self._now

    @cached_property
    def _now(self) -> datetime:
        now: datetime = self.query("select dbos._to_timestamp(dbos._now_ms()) as now")[0].now
        return now

    def may(self, function: str) -> bool:
        """Whether this role may call the function, on a server that takes writes."""
        if function not in self._rights:
            self._rights[function] = self.query(_MAY, function)[0].may
        return self._rights[function]

    def stamp(self, kind: str, subject: str) -> str:
        [(stamp,)] = self.call("state_stamp", subject_kind=kind, subject=subject)
        return str(stamp)

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """A refusal inside it undoes what it did, and leaves the store fit to draw the form."""
        with _explaining(self.schema), self._connection.transaction():
            yield


@contextmanager
def open_store(
    settings: Settings, *, changes: bool = False, actor: str | None = None
) -> Iterator[Store]:
    """Without `changes`, all is read from one snapshot, so that a page never contradicts itself."""
    mode = "read committed" if changes else "repeatable read, read only"
    with open_connection(settings, patience=2 * TIMEOUT_SECONDS) as connection:
        connection.prepare_threshold = None
        connection.adapters.register_loader("timestamptz", _InstantLoader)
        with _explaining(settings.schema), connection.transaction():
            connection.execute(f"set transaction isolation level {mode}; {_SETTINGS}")
            if actor:
                connection.execute("select set_config('dbos.actor', %s, true)", [actor])
            yield Store(connection)


@contextmanager
def _explaining(schema: str) -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        raise _explained(error, schema) from None


def _sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].removesuffix('.')}."


def _explained(error: psycopg.Error, schema: str) -> Exception:
    name = quoted(schema)
    match error:
        case psycopg.errors.QueryCanceled():
            return DBOSError(
                f"the database took over {TIMEOUT_SECONDS} s. Try again, or with a shorter period."
            )
        case psycopg.errors.InsufficientPrivilege():
            return Forbidden(f"{error.diag.message_primary}. Grant more with {name}.grant_access.")
        case (
            psycopg.errors.UndefinedFunction()
            | psycopg.errors.UndefinedTable()
            | psycopg.errors.InvalidSchemaName()
        ):
            return SchemaError(
                f"the {name} schema is missing or out of date. Run {migrate_command(schema)}."
            )
        case psycopg.OperationalError():
            return unavailable(error)
    return explained(error, schema)


class _InstantLoader(TimestamptzLoader):
    def load(self, data: Buffer) -> datetime:
        return NEVER if bytes(data).endswith(b"infinity") else super().load(data)

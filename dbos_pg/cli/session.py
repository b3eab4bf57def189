"""A command's connection, whose failures become one-line errors."""

from collections.abc import Iterator
from contextlib import contextmanager

import psycopg

from dbos_pg.api.rows import readable_cursor
from dbos_pg.cli.output import is_dry_run, say
from dbos_pg.cli.printing import Row
from dbos_pg.db.calls import UNCHANGED, Call
from dbos_pg.db.citus import detail_of
from dbos_pg.db.connection import Connection, connect, log_notice
from dbos_pg.db.database import explained
from dbos_pg.db.schema_name import checked_schema, migrate_command, quoted
from dbos_pg.errors import DBOSError, InvalidArgument, SchemaError, WorkflowNotFound

# The engine's codes for an id or key that was used before, and for a destination that has ended.
_NO_EFFECT = ("01DB1", "01DB2")


class Session:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        # The workflows of which the engine has warned that a call left them as they were.
        self.unchanged: set[str] = set()
        # Only notices can tell a role that may read nothing that its enqueue or send did nothing.
        self.took_effect = True
        connection.remove_notice_handler(log_notice)
        connection.add_notice_handler(self._hear)

    def query(self, statement: str, *parameters: object) -> list[Row]:
        # An explicit transaction is `read committed`, whatever the database's default.
        with self.connection.transaction(force_rollback=is_dry_run.get()):
            self.connection.execute("set local client_min_messages = notice")
            if is_dry_run.get():
                self.connection.execute("set local dbos.commit_early = off")
            return readable_cursor(self.connection).execute(statement, parameters).fetchall()

    def call(self, function: str, /, **arguments: object) -> list[Row]:
        call = Call(function, **arguments)
        return self.query(call.statement, *call.parameters)

    def workflow(self, workflow_id: str) -> Row:
        for row in self.query("select * from dbos.find_workflows(array[%s])", workflow_id):
            return row
        raise WorkflowNotFound(f"workflow_id {workflow_id!r} does not exist")

    def _hear(self, notice: psycopg.errors.Diagnostic) -> None:
        severity = str(notice.severity_nonlocalized).lower()
        if severity == "warning" or notice.sqlstate in _NO_EFFECT:
            say(f"{severity}: {notice.message_primary}")
        if notice.sqlstate == UNCHANGED:
            self.unchanged.add(str(detail_of(notice)))
        elif notice.sqlstate in _NO_EFFECT:
            self.took_effect = False


@contextmanager
def session(database_url: str | None, schema: str | None = None) -> Iterator[Session]:
    schema = checked_schema(schema)
    try:
        with connect(database_url, schema) as connection:
            yield Session(connection)
    except (psycopg.errors.UndefinedTable, psycopg.errors.UndefinedFunction):
        raise SchemaError(
            f"the {quoted(schema)} schema is missing or too old. Run {migrate_command(schema)}."
        ) from None
    except psycopg.Error as error:
        if isinstance(known := explained(error, schema), DBOSError):
            raise known from None
        raise DBOSError(error.diag.message_primary or str(error)) from None
    except UnicodeEncodeError:
        raise InvalidArgument("an argument is not valid UTF-8") from None


def call(database_url: str | None, function: str, /, **arguments: object) -> list[Row]:
    with session(database_url) as database:
        return database.call(function, **arguments)

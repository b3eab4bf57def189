"""Installs the files of sql/ in a database, by filling them into sql/install.sql."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import psycopg
from psycopg import sql
from psycopg.rows import scalar_row, tuple_row

from dbos_pg.db import own_names
from dbos_pg.db.connection import schema_of
from dbos_pg.db.install_stalls import INSTALL_LOCK, cut_if_silent, install_lock
from dbos_pg.db.schema_name import (
    DEFAULT_SCHEMA,
    checked_schema,
    command_option,
    migrate_command,
    not_installed,
    quoted,
    rename,
)
from dbos_pg.errors import DatabaseUnavailable, InvalidArgument, SchemaError

SQL_DIRECTORY = own_names.SQL_DIRECTORY
# In the order that they are applied.
DEFINITION_FOLDERS = ("functions", "settings", "views", "grants")
LOCK_TIMEOUT_SECONDS = 10.0
LONGEST_WAIT_SECONDS = 7 * 24 * 3600
# How long an upgrade queues for a table at first, with every other call behind it.
PATIENCE_SECONDS = 0.2

# Whether this session may act as the schema's owner, and who that is.
_OWNER = """
    select pg_catalog.pg_has_role(own.relowner, way.name)
        and pg_catalog.pg_has_role(session_user, own.relowner, way.name),
        pg_catalog.pg_get_userbyid(own.relowner)
    from pg_catalog.pg_class as own
    inner join pg_catalog.pg_namespace as home on own.relnamespace = home.oid
    cross join (select %s::text) as way (name)
    where home.nspname = %s and own.relname = 'dbos_pg_migrations'
"""


class Level(NamedTuple):
    """How far a schema has come: its last migration, and the revision of its definitions."""

    migration: int
    revision: int

    def covers(self, other: "Level") -> bool:
        return self.migration >= other.migration and self.revision >= other.revision

    def __str__(self) -> str:
        return f"migration {self.migration}, revision {self.revision}"


NOT_INSTALLED = Level(0, 0)


def install(
    conn: psycopg.Connection[Any], wait: float | None = None, schema: str | None = None
) -> bool:
    """Bring the schema up to this release, and return whether that changed anything.

    `conn` must be in autocommit mode. A database that is up to date is only read. `wait` is how
    many seconds to wait for another migration, and then for the tables.
    Raises SchemaError, having changed nothing, if the database refuses.
    """
    wait = LOCK_TIMEOUT_SECONDS if wait is None else wait
    if not 0.001 <= wait <= LONGEST_WAIT_SECONDS:
        raise InvalidArgument("wait must be between a millisecond and a week")
    schema = schema_of(conn, schema)
    with _explaining_failure(conn, schema, "install"):
        if _installed_level(conn, schema).covers(_release_level()):
            return False
        statements = _statements(schema, wait, turn_timeout="1ms")
        with _taking_turn(conn, schema, wait):
            conn.execute(sql.SQL(statements), prepare=False)
            # Another process may have done the work while this one waited for the lock.
            return _ask(conn, "select pg_catalog.pg_current_xact_id_if_assigned() is not null")


def require_installed(conn: psycopg.Connection[Any], schema: str | None = None) -> None:
    """Raise SchemaError unless the schema is at this release's level, or a later one."""
    schema = schema_of(conn, schema)
    with _explaining_failure(conn, schema, "read"):
        installed = _installed_level(conn, schema)
    needed = _release_level()
    if installed == NOT_INSTALLED:
        raise not_installed(schema)
    if not installed.covers(needed):
        raise SchemaError(
            f"the {quoted(schema)} schema is at {installed}, and this release needs {needed}. "
            f"Run {migrate_command(schema)}."
        )


def script(schema: str | None = None) -> str:
    """Return what `install` runs, as one SQL script."""
    schema = checked_schema(schema)
    encoding = "" if schema.isascii() else "set client_encoding = 'utf8';\n"
    statements = _statements(
        schema, LOCK_TIMEOUT_SECONDS, turn_timeout=f"{LOCK_TIMEOUT_SECONDS:g}s"
    )
    return f"{encoding}begin;\n\n{statements}\ncommit;\n"


def migration_files() -> list[Path]:
    return sorted(SQL_DIRECTORY.glob("migrations/*.sql"))


def definition_files() -> list[Path]:
    """Return all but the migrations, in the order that they are applied."""
    folders = (SQL_DIRECTORY / name for name in DEFINITION_FOLDERS)
    return [file for folder in folders for file in sorted(folder.rglob("*.sql"))]


def _release_level() -> Level:
    revision, _digest = (SQL_DIRECTORY / "revision").read_text().split()
    return Level(len(migration_files()), int(revision))


def _installed_level(conn: psycopg.Connection[Any], schema: str) -> Level:
    way = "set" if conn.info.server_version >= 160000 else "member"
    with _transaction(conn, schema), conn.cursor(row_factory=tuple_row) as cursor:
        found = cursor.execute(_OWNER, [way, schema], prepare=False).fetchone()
        if found is None:
            return NOT_INSTALLED
        may_act_as_owner, owner = found
        # An administrator may have no right to the table, or rights that its owner must not get.
        if may_act_as_owner:
            cursor.execute(sql.SQL("set local role {}").format(sql.Identifier(owner)))
        level = rename("select migration, revision from dbos.dbos_pg_migrations", schema)
        row = cursor.execute(sql.SQL(level)).fetchone()
        return Level(*row) if row else NOT_INSTALLED


@contextmanager
def _taking_turn(conn: psycopg.Connection[Any], schema: str, seconds: float) -> Iterator[None]:
    """A transaction that has the install lock, unless time ran out.

    It polls, since an official SDK's `create index concurrently` would wait for a transaction
    that queued for the lock, while that SDK holds it.
    """
    attempt = f"select pg_catalog.pg_try_advisory_xact_lock({install_lock(schema)})"
    if schema != DEFAULT_SCHEMA:
        attempt += f" and pg_catalog.pg_try_advisory_xact_lock_shared({INSTALL_LOCK})"
    give_up_at = time.monotonic() + seconds
    while True:
        with _transaction(conn, schema):
            has_turn = _ask(conn, attempt)
            if has_turn or time.monotonic() >= give_up_at:
                yield
                return
        time.sleep(0.05)


@contextmanager
def _transaction(conn: psycopg.Connection[Any], schema: str) -> Iterator[None]:
    with cut_if_silent(conn, schema), conn.transaction():
        conn.execute(
            "set local transaction_isolation = 'read committed'; set local statement_timeout = 0; "
            "set local idle_in_transaction_session_timeout = '10s'",
            prepare=False,
        )
        yield


def _ask(conn: psycopg.Connection[Any], question: str) -> bool:
    with conn.cursor(row_factory=scalar_row) as cursor:
        return bool(cursor.execute(question, prepare=False).fetchone())


def _statements(schema: str, wait: float, turn_timeout: str) -> str:
    template = sql.SQL((SQL_DIRECTORY / "install.sql").read_text(encoding="utf-8"))
    may_be_shared = schema != DEFAULT_SCHEMA
    filled = template.format(
        migrations=_quoted(migration_files()),
        definitions=_quoted(definition_files()),
        revision=_release_level().revision,
        turn_timeout=turn_timeout,
        lock_timeout=f"{wait:g}s",
        patience=f"{PATIENCE_SECONDS:g}s",
        lock_key=install_lock(schema),
        relations=own_names.relation_names() if may_be_shared else None,
        names=own_names.all_names() if may_be_shared else None,
        official_names=own_names.official_names() if may_be_shared else None,
    )
    return rename(filled.as_string(), schema)


def _quoted(files: list[Path]) -> sql.Composed:
    """Dollar-quote each file, which keeps it readable in the printed script."""
    signatures = _signatures()
    return sql.SQL(",").join(
        sql.SQL(
            f"\n$dbos_pg_file$\n-- {file.relative_to(SQL_DIRECTORY).as_posix()}\n"
            f"{_with_signatures(file.read_text(encoding='utf-8'), signatures)}\n$dbos_pg_file$"
        )
        for file in files
    )


def _signatures() -> dict[str, str]:
    """The signature of each public function, by name."""
    lists = (SQL_DIRECTORY / "functions/management/access_lists.sql").read_text(encoding="utf-8")
    joined = re.sub(r"'\n\s*'", "", lists)
    return {found[2]: found[1] for found in re.finditer(r"'((dbos\.\w+)\(.*\))'", joined)}


def _with_signatures(text: str, signatures: dict[str, str]) -> str:
    """A bare name in `comment on` is ambiguous where a user has a function of the same name."""
    return re.sub(
        r"(?m)^(comment on (?:function|procedure) )(dbos\.\w+)(?= is\b)",
        lambda found: found[1] + signatures.get(found[2], found[2]),
        text,
    )


@contextmanager
def _explaining_failure(conn: psycopg.Connection[Any], schema: str, verb: str) -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        reason = error.diag.message_primary or error
        hint = (error.diag.message_hint or "").replace(
            "dbos-pg migrate", f"dbos-pg migrate{command_option(schema)}"
        )
        message = f"cannot {verb} the {quoted(schema)} schema: {reason}. {hint}"
        kind = DatabaseUnavailable if conn.closed else SchemaError
        raise kind(message.strip()) from error

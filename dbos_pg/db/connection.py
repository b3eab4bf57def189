"""Opening connections, and the settings that every one of ours has."""

import logging
import os
import re
import secrets
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from typing import Any, Literal, Self, get_args

import psycopg
from psycopg.abc import PQGen
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus

from dbos_pg.db.schema_name import DEFAULT_SCHEMA, checked_schema, rename_statement
from dbos_pg.db.silence_timeout import WatchedConnection
from dbos_pg.db.statements import Statements
from dbos_pg.errors import DatabaseUnavailable, InvalidArgument

PoolMode = Literal["auto", "session", "transaction"]
logger = logging.getLogger("dbos_pg")

# A host that vanishes closes nothing, and the kernel alone would wait a quarter of an hour for it.
_TCP_LIMITS = {
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 10_000,
}

_ABOUT_THE_SESSION = """
    select
        pg_backend_pid(),
        case when pg_is_in_recovery() then extract(epoch from pg_postmaster_start_time())::text end,
        current_setting('default_transaction_isolation'),
        current_setting('max_prepared_transactions') <> '0'
"""
# Tells the engine that a transaction is no part of a two-phase commit.
MAY_NOTIFY = "dbos.notify = on"
# Tells a Citus coordinator that no call is rolled back after it has succeeded.
MAY_COMMIT_EARLY = "dbos.commit_early = on"
# Postgres keeps 63 bytes of a session's name. Our marks take the rest.
_LONGEST_GIVEN_NAME = 29

_open: weakref.WeakSet[psycopg.BaseConnection[Any]] = weakref.WeakSet()


class Settings(dict[str, Any]):
    """What psycopg connects with, and our own `pool_mode` and `schema` where they are not usual."""

    @property
    def schema(self) -> str:
        return str(self.get("schema", DEFAULT_SCHEMA))


class RenamingCursor(psycopg.Cursor[Any]):
    """Sends our statements to the engine's schema. Bytes and composed SQL go as they are."""

    schema = DEFAULT_SCHEMA

    def execute(self, query: Any, params: Any = None, **options: Any) -> Self:
        if isinstance(query, str):
            query = rename_statement(query, self.schema, has_parameters=params is not None)
        return super().execute(query, params, **options)


@cache
def cursor_class(schema: str) -> type[psycopg.Cursor[Any]]:
    if schema == DEFAULT_SCHEMA:
        return psycopg.Cursor
    return type("RenamingCursor", (RenamingCursor,), {"schema": schema})


class Connection(WatchedConnection):
    """For our own statements alone, which say `dbos` whatever the schema's name."""

    schema = DEFAULT_SCHEMA
    # True if each transaction may get another session.
    is_pooled = False
    opened_at = 0.0
    _pool_mode = "auto"
    _needs_begin = False
    _was_read_only = False
    _local_changes: Sequence[str] = ()
    _statements: Statements

    @classmethod
    def connect(cls, conninfo: str = "", **settings: Any) -> Self:
        connection = super().connect(conninfo, **for_psycopg(settings))
        connection.opened_at = time.monotonic()
        connection._pool_mode = settings.get("pool_mode", "auto")
        connection.schema = Settings(settings).schema
        connection.cursor_factory = cursor_class(connection.schema)
        connection._statements = Statements(connection)
        return connection

    @property
    def is_on_standby(self) -> bool:
        """As of the server's last reply."""
        return self.info.parameter_status("in_hot_standby") == "on"

    def configure(self) -> None:
        track(self)
        self.add_notice_handler(log_notice)
        [(self.pid, self.standby_id, isolation, can_prepare)] = self.execute(
            _ABOUT_THE_SESSION, prepare=False
        ).fetchall()
        self.is_pooled = self._pool_mode == "transaction" or (
            # A pooler makes up the process id that it gives at connection.
            self._pool_mode == "auto" and self.pid != self.info.backend_pid
        )
        self.prepare_threshold = None if self.is_pooled else 0
        self.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
        changes = []
        # psycopg reads times and intervals in no other styles.
        if not (self.info.parameter_status("DateStyle") or "").startswith("ISO"):
            changes.append("datestyle = iso")
        if self.info.parameter_status("IntervalStyle") != "postgres":
            changes.append("intervalstyle = postgres")
        # Behind a pooler, a hint is not worth an explicit transaction around every call.
        if can_prepare and not self.is_pooled:
            changes += [MAY_NOTIFY, MAY_COMMIT_EARLY]
        if self.is_pooled:
            # The session is shared, and may be another one by the next transaction.
            self._local_changes = changes
            self._needs_begin = bool(changes) or isolation != "read committed"
            return
        if isolation != "read committed":
            changes.append("default_transaction_isolation = 'read committed'")
        for change in changes:
            self.execute(f"set {change}", prepare=False)

    @contextmanager
    def transaction(self, *args: Any, **kwargs: Any) -> Iterator[psycopg.Transaction]:
        with super().transaction(*args, **kwargs) as transaction:
            for change in self._local_changes:
                self.execute(f"set local {change}")
            yield transaction

    def rows(self, statement: str, parameters: Sequence[object], **cursor: Any) -> list[Any]:
        is_alone = self.pgconn.transaction_status == TransactionStatus.IDLE and self.autocommit
        try:
            if is_alone and not (cursor or self._needs_begin):
                return self._statements.rows(rename_statement(statement, self.schema), parameters)
            with self.transaction() if self._needs_begin else nullcontext():
                return list(self.cursor(**cursor).execute(statement, parameters).fetchall())
        except psycopg.errors.ReadOnlySqlTransaction:
            self._was_read_only = True
            raise

    def close(self) -> None:
        # A session that began read-only may stay so. A pooler drops one left in a transaction.
        if self._was_read_only and not self.closed:
            self.patience = 1
            with suppress(psycopg.Error):
                self.execute("begin", prepare=False)
        super().close()

    def _deallocate(self, name: bytes | None) -> PQGen[None]:
        # After a rollback psycopg drops every statement, and the server would log each one's use.
        if name is None:
            self._statements.forget()
        return super()._deallocate(name)


def connection_settings(
    database_url: str | None,
    name: str = "dbos_pg",
    pool_mode: PoolMode | None = None,
    schema: str | None = None,
) -> Settings:
    """What `open_connection` takes, from the URL, else DBOS_DATABASE_URL, else libpq's own."""
    url = (database_url or os.environ.get("DBOS_DATABASE_URL", "")).strip()
    scheme, separator, rest = url.partition("://")
    # SQLAlchemy's URLs name a driver, as in postgresql+psycopg://.
    if separator and scheme.lower().partition("+")[0] in ("postgres", "postgresql"):
        url = f"postgresql://{rest}"
    try:
        given = conninfo_to_dict(url)
    except (psycopg.ProgrammingError, UnicodeError):
        # libpq's message quotes the URL, password and all.
        raise InvalidArgument(
            "database_url is not like postgresql://user:password@host:5432/database"
        ) from None
    # An unescaped password spills into these, which libpq's messages quote.
    host, port = str(given.get("host", "")), str(given.get("port", ""))
    if (
        ("@" in host.lstrip("@") and not host.startswith("/"))
        or port.strip("0123456789,")
        or re.match(r"postgresql://[^/]*/[^?]*@", url)
    ):
        raise InvalidArgument(
            "database_url has a bad host, port or database name. "
            "In a password or a name, write @ as %40 and / as %2F."
        )
    for setting, value in given.items():
        if "password" not in setting and re.search(r"(?i)password=|://.*@", str(value)):
            raise InvalidArgument(
                f"database_url has a password inside its {setting}. "
                "Write it like postgresql://user:password@host:5432/database"
            )
    defaults = Settings(connect_timeout=10, fallback_application_name=name, **_TCP_LIMITS)
    if _names_several_hosts(given):
        # The timeout is for each host, and a dead one must leave time to try the next.
        defaults["connect_timeout"] = 3
        defaults["target_session_attrs"] = os.environ.get("PGTARGETSESSIONATTRS", "primary")
    if timeout := os.environ.get("PGCONNECT_TIMEOUT"):
        defaults["connect_timeout"] = timeout
    if (mode := checked_pool_mode(pool_mode or os.environ.get("DBOS_POOL_MODE"))) != "auto":
        defaults["pool_mode"] = mode
    if (schema := checked_schema(schema)) != DEFAULT_SCHEMA:
        defaults["schema"] = schema
    return Settings(defaults | given, client_encoding="utf8", autocommit=True)


def direct_settings(direct_url: str | None, schema: str | None = None) -> Settings | None:
    """For the connections that need a session of their own, if there is a URL for them."""
    if not (url := (direct_url or os.environ.get("DBOS_DIRECT_URL", "")).strip()):
        return None
    try:
        return connection_settings(url, pool_mode="session", schema=schema)
    except InvalidArgument as error:
        raise InvalidArgument(str(error).replace("database_url", "direct_url")) from None


def checked_pool_mode(mode: str | None) -> str:
    if mode and mode not in get_args(PoolMode):
        raise InvalidArgument(f"pool_mode must be auto, session or transaction, not {mode!r}")
    return mode or "auto"


def named_for_worker(settings: Settings) -> Settings:
    """The mark in the name lets other workers end this one's transactions if it freezes."""
    given = settings.get("application_name") or os.environ.get("PGAPPNAME", "")
    kept = re.sub(r"[^ -~]", "?", given)[:_LONGEST_GIVEN_NAME]
    return Settings(settings, application_name=f"{kept} dbos_pg {secrets.token_hex(8)}".lstrip())


def for_psycopg(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in ("pool_mode", "schema")}


def share_a_database(one: Connection, other: Connection) -> bool:
    """Advisory locks belong to one database of one server."""
    statement, key = "select pg_try_advisory_xact_lock(%s)", [secrets.randbits(63)]
    with one.transaction():
        one.rows(statement, key)
        return other.rows(statement, key) == [(False,)]


def _names_several_hosts(given: dict[str, Any]) -> bool:
    return any(
        "," in given.get(key, os.environ.get(f"PG{key.upper()}", ""))
        for key in ("host", "hostaddr")
    )


def open_connection(settings: Settings, patience: float | None = None) -> Connection:
    try:
        connection = Connection.connect(**settings)
        # These first statements never take long, so no caller waits for them for ever.
        connection.patience = patience or 30
        try:
            connection.configure()
            connection.patience = patience
        except BaseException:
            connection.close()
            raise
    except (psycopg.OperationalError, psycopg.ProgrammingError) as error:
        raise unavailable(error) from None
    return connection


def connect(database_url: str | None, schema: str | None = None) -> Connection:
    return open_connection(connection_settings(database_url, schema=schema))


def schema_of(connection: psycopg.Connection[Any], given: str | None = None) -> str:
    """The schema that is given, else that of a connection of ours, else the usual one."""
    if given is None and isinstance(connection, Connection):
        return connection.schema
    return checked_schema(given)


def unavailable(error: Exception) -> DatabaseUnavailable:
    if isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
        return DatabaseUnavailable(
            f"{error.diag.message_primary} (to write, connect to the primary, or list every host "
            "as in postgresql://user@db1,db2/database)"
        )
    if isinstance(error, psycopg.Error) and error.diag.severity_nonlocalized == "ERROR":
        return DatabaseUnavailable(f"the database cannot do this now: {error.diag.message_primary}")
    return DatabaseUnavailable(
        f"no database answered: {' '.join(str(error).split())} "
        "(set DBOS_DATABASE_URL, or start a local one with `dbos-pg dev`)"
    )


def track(connection: psycopg.BaseConnection[Any]) -> None:
    """Keep a connection from being shared with a forked child."""
    _open.add(connection)


def log_notice(notice: psycopg.errors.Diagnostic) -> None:
    if (severity := notice.severity_nonlocalized) in ("WARNING", "INFO"):
        # It may quote an id, which must not forge a line or steer a terminal.
        text = "".join(
            c if c.isprintable() else repr(c)[1:-1] for c in notice.message_primary or ""
        )
        logger.log(logging.INFO if severity == "INFO" else logging.WARNING, "%s", text)


def _let_go_of_parents_sockets() -> None:
    """Else the child could corrupt the parent's sessions, or keep a dead parent's lease alive."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for connection in list(_open):
        if not connection.closed:
            os.dup2(nothing, connection.fileno(), inheritable=False)
    os.close(nothing)
    _open.clear()


os.register_at_fork(after_in_child=_let_go_of_parents_sockets)

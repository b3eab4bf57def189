"""Opening connections, and the settings that every one of ours has."""

import logging
import os
import time
import weakref
from collections.abc import Generator, Sequence
from contextlib import nullcontext
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import TupleRow

from dbos_pg.errors import DatabaseUnavailable, InvalidArgument

T = TypeVar("T")
Settings = dict[str, Any]
logger = logging.getLogger("dbos_pg")

_open: weakref.WeakSet[psycopg.BaseConnection[Any]] = weakref.WeakSet()


class Connection(psycopg.Connection[TupleRow]):
    is_pooled = False
    # Seconds of silence after which a call fails, since a stalled peer may never close.
    patience: float | None = None
    _needs_begin = False

    def configure(self) -> None:
        track(self)
        self.add_notice_handler(_log_warning)
        [(pid, isolation)] = self.execute(
            "select pg_backend_pid(), current_setting('default_transaction_isolation')",
            prepare=False,
        ).fetchall()
        # A pooler makes up the process id that it gives at connection.
        self.is_pooled = pid != self.info.backend_pid
        self.prepare_threshold = None if self.is_pooled else 0
        self.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
        if isolation != "read committed":
            if self.is_pooled:
                self._needs_begin = True
            else:
                self.execute("set default_transaction_isolation = 'read committed'")
        # psycopg reads times and intervals in no other styles.
        if not (self.info.parameter_status("DateStyle") or "").startswith("ISO"):
            self.execute("set datestyle = iso", prepare=False)
        if self.info.parameter_status("IntervalStyle") != "postgres":
            self.execute("set intervalstyle = postgres", prepare=False)

    def rows(self, statement: str, parameters: Sequence[object], **cursor: Any) -> list[Any]:
        with self.transaction() if self._needs_begin else nullcontext():
            return list(self.cursor(**cursor).execute(statement, parameters).fetchall())

    def wait(self, gen: Generator[Any, Any, T], *args: Any, **kwargs: Any) -> T:
        if self.patience is not None:
            gen = self._until_silent_for(self.patience, gen)
        return super().wait(gen, *args, **kwargs)

    def _until_silent_for(
        self, seconds: float, exchange: Generator[Any, Any, T]
    ) -> Generator[Any, Any, T]:
        heard_at = time.monotonic()
        try:
            wanted = next(exchange)
            while True:
                # psycopg resumes this several times a second, ready or not.
                if ready := (yield wanted):
                    heard_at = time.monotonic()
                elif time.monotonic() - heard_at > seconds:
                    self.pgconn.finish()
                    raise psycopg.OperationalError(f"the server was silent for {seconds:g} s")
                wanted = exchange.send(ready)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]


def connection_settings(database_url: str | None, name: str = "dbos_pg") -> Settings:
    """Keyword arguments for psycopg, from the URL, else DBOS_DATABASE_URL, else libpq's own."""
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
    if ("@" in host.lstrip("@") and not host.startswith("/")) or port.strip("0123456789,"):
        raise InvalidArgument(
            "database_url has a bad host or port. In a password, write @ as %40 and / as %2F."
        )
    defaults = {"connect_timeout": 10, "fallback_application_name": name, "keepalives_idle": 30}
    return {**defaults, **given, "client_encoding": "utf8", "autocommit": True}


def open_connection(settings: Settings, patience: float | None = None) -> Connection:
    try:
        connection = Connection.connect(**settings)
        connection.patience = patience
        try:
            connection.configure()
        except BaseException:
            connection.close()
            raise
    except (psycopg.OperationalError, psycopg.ProgrammingError) as error:
        raise unavailable(error) from None
    return connection


def connect(database_url: str | None) -> Connection:
    return open_connection(connection_settings(database_url))


def unavailable(error: Exception) -> DatabaseUnavailable:
    return DatabaseUnavailable(
        f"no database answered: {' '.join(str(error).split())} "
        "(set DBOS_DATABASE_URL, or start a local one with `dbos-pg dev`)"
    )


def track(connection: psycopg.BaseConnection[Any]) -> None:
    """Keep a connection from being shared with a forked child."""
    _open.add(connection)


def _log_warning(notice: psycopg.errors.Diagnostic) -> None:
    if notice.severity_nonlocalized == "WARNING":
        logger.warning("%s", notice.message_primary)


def _let_go_of_parents_sockets() -> None:
    """Else the child could corrupt the parent's sessions, or keep a dead parent's lease alive."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for connection in list(_open):
        if not connection.closed:
            os.dup2(nothing, connection.fileno(), inheritable=False)
    os.close(nothing)
    _open.clear()


os.register_at_fork(after_in_child=_let_go_of_parents_sockets)

"""Engines with no connections of their own, which borrow that of the running step."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg.adapt import AdaptersMap
from sqlalchemy import Connection, Engine, NullPool, create_engine
from sqlalchemy.dialects import registry
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg, PGDialectAsync_psycopg
from sqlalchemy.ext.asyncio import create_async_engine

import dbos_pg as dbos

# The others are about connecting and pooling, which the step does.
OPTIONS = frozenset({
    "echo", "enable_from_linting", "execution_options", "hide_parameters",
    "insertmanyvalues_page_size", "json_deserializer", "json_serializer", "label_length",
    "logging_name", "native_inet_types", "query_cache_size", "use_insertmanyvalues",
})  # fmt: skip
_URL = "postgresql+dbos_pg://"


@dataclass
class Loan:
    # None once the engine has taken it.
    driver: Any
    connection: Connection | None = None


_loan: ContextVar[Loan] = ContextVar("dbos_pg loan")
_engines: list[tuple[object, Any, AdaptersMap]] = []


class _Borrowing:
    """Leaves the end of the transaction, and the connection itself, to the step."""

    def do_rollback(self, dbapi_connection: Any) -> None:
        pass

    do_close = do_terminate = do_rollback

    def on_connect(self) -> None:
        """It would add a notice handler at each step."""

    def set_isolation_level(self, dbapi_connection: Any, level: Any) -> None:
        raise dbos.InvalidArgument("give isolation_level to @transaction, not to its session")

    # A `select` at the first connection would take the snapshot before the body has its locks.

    def _get_server_version_info(self, connection: Connection) -> tuple[int, ...]:
        driver: Any = connection.connection.driver_connection
        return divmod(int(driver.info.server_version), 10_000)

    def _get_default_schema_name(self, connection: Connection) -> None:
        pass

    @property
    def default_schema_name(self) -> Any:
        connection = _loan.get(Loan(None)).connection
        return connection and connection.exec_driver_sql("select current_schema()").scalar()

    @default_schema_name.setter
    def default_schema_name(self, name: str | None) -> None:
        pass


class Dialect(_Borrowing, PGDialect_psycopg):  # type: ignore[misc]
    supports_statement_cache = True

    @classmethod
    def get_async_dialect_cls(cls, url: Any) -> Any:
        return AsyncDialect


class AsyncDialect(_Borrowing, PGDialectAsync_psycopg):  # type: ignore[misc]
    supports_statement_cache = True


registry.register("postgresql.dbos_pg", __name__, "Dialect")


def options_of(engine: Engine | None) -> dict[str, Any]:
    """What a user's engine says about statements and values, whatever its driver."""
    if engine is None:
        return {}
    options = {
        "echo": engine.echo,
        "hide_parameters": engine.hide_parameters,
        "execution_options": dict(engine.get_execution_options()),
    }
    for name in ("json_serializer", "json_deserializer", "native_inet_types"):
        options[name] = getattr(engine.dialect, f"_{name}", None)
    return options


@contextmanager
def lending(driver: Any, options: Mapping[str, Any]) -> Iterator[tuple[Any, Loan]]:
    """Gives an engine, async if `driver` is, that can connect once."""
    engine, adapters = _engine(isinstance(driver, psycopg.AsyncConnection), options)
    # psycopg takes adapters only when it connects, and has no way to remove one.
    own, driver._adapters = driver.adapters, AdaptersMap(adapters)
    token = _loan.set(loan := Loan(driver))
    try:
        yield engine, loan
    finally:
        driver._adapters = own
        _loan.reset(token)


def _engine(is_async: bool, options: Mapping[str, Any]) -> tuple[Any, AdaptersMap]:
    """Steps share engines, and so their compiled statements. An async one serves one thread."""
    key = (is_async and threading.get_ident(), options)
    for known, engine, adapters in _engines:
        if known == key:
            return engine, adapters
    # The native hstore is looked up once, and its oid differs between databases.
    fixed = {"poolclass": NullPool, "use_native_hstore": False}
    if is_async:
        engine = create_async_engine(_URL, async_creator=_take_async, **fixed, **options)
    else:
        engine = create_engine(_URL, creator=_take, **fixed, **options)
    adapters = engine.dialect.create_connect_args(engine.url)[1]["context"]
    _engines.append((key, engine, adapters))
    return engine, adapters


def _take() -> Any:
    loan = _loan.get(Loan(None))
    driver, loan.driver = loan.driver, None
    if driver is None:
        raise dbos.InvalidArgument("a transaction step has one connection: session.connection()")
    return driver


async def _take_async() -> Any:
    return _take()

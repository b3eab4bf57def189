"""`Client`: for programs that have no workflow code."""

import asyncio
import threading
from collections.abc import Iterable
from typing import Self

from dbos_pg.api.bulk_actions import BulkActions
from dbos_pg.api.enqueueing import Producing
from dbos_pg.api.listing import Listing
from dbos_pg.api.managing import Managing
from dbos_pg.api.messaging import Messaging
from dbos_pg.api.queues import Queueing
from dbos_pg.api.schedules import Scheduling
from dbos_pg.api.timings import Timings
from dbos_pg.calls.attempt import InThread
from dbos_pg.core.arguments import require_count, require_text
from dbos_pg.core.operations import Operation
from dbos_pg.db.connection import PoolMode, connection_settings, direct_settings, open_connection
from dbos_pg.db.engine import Engine
from dbos_pg.errors import NotLaunched
from dbos_pg.payloads import ContextVars, Formats, Serializers
from dbos_pg.run.middleware import Hooks, Middleware


class Client(Producing, Messaging, Managing, BulkActions, Listing, Queueing, Scheduling, Timings):
    """Enqueues, awaits and manages workflows. It starts no worker, and connects at first use.

    `strict` refuses what would otherwise only be warned of, such as a value that loses data.
    `middleware` wraps its starts, and `context_vars` are stored with them.
    `schema` holds the engine: without it, DBOS_SCHEMA or `dbos`.
    """

    def __init__(
        self,
        database_url: str | None = None,
        application: str | None = None,
        *,
        schema: str | None = None,
        serializer: Serializers = None,
        pool_size: int = 8,
        pool_mode: PoolMode | None = None,
        direct_url: str | None = None,
        strict: bool = False,
        middleware: Iterable[Middleware] = (),
        context_vars: ContextVars = (),
    ) -> None:
        require_text(database_url=database_url, application=application, direct_url=direct_url)
        self.application = self._application = application
        self._settings = connection_settings(database_url, pool_mode=pool_mode, schema=schema)
        self._direct = direct_settings(direct_url, self.schema)
        self._pool_size = require_count("pool_size", pool_size)
        self._is_strict = bool(strict)
        self._formats = Formats(serializer, is_strict=strict, context_vars=context_vars)
        self._hooks = Hooks(middleware)
        self._open_engine: Engine | None = None
        self._is_closed = False
        self._lock = threading.Lock()

    @property
    def schema(self) -> str:
        """The name of the schema that holds the engine."""
        return self._settings.schema

    def close(self) -> None:
        """Close its connections. Later calls raise NotLaunched. Safe to repeat."""
        with self._lock:
            self._is_closed = True
            engine, self._open_engine = self._open_engine, None
        if engine is not None and not engine.is_inherited:
            engine.close()

    def __enter__(self) -> Self:
        self._is_closed = False
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *exc_info: object) -> None:
        await asyncio.to_thread(self.close)

    def _connect(self) -> Operation[Engine]:
        engine = self._open_engine
        if engine is None or engine.is_inherited:
            engine = yield InThread(self._engine, (), {})
        return engine

    def _engine(self) -> Engine:
        engine = self._open_engine
        if engine is not None and not engine.is_inherited:
            return engine
        # The pool would only report a timeout, where this gives the cause.
        open_connection(self._settings).close()
        with self._lock:
            if self._is_closed:
                raise NotLaunched("the client is closed")
            if self._open_engine is None or self._open_engine is engine:
                self._open_engine = Engine(self._settings, self._pool_size, self._direct)
            return self._open_engine

    def _place(self) -> None:
        return None

    def _application_for(self, workflow_name: str) -> str | None:
        return self.application

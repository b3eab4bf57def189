"""What an app and a client have in common: a way to the engine."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from dbos_pg.calls.outages import patiently
from dbos_pg.calls.recorded_calls import recorded_call
from dbos_pg.core.operations import Effect, Operation
from dbos_pg.core.promise import Promise
from dbos_pg.db.borrowed_connections import ConnectionSource, OnCallersThread, use_borrowed
from dbos_pg.db.calls import Call
from dbos_pg.db.connection import Connection
from dbos_pg.db.engine import Engine
from dbos_pg.db.watcher import Condition
from dbos_pg.errors import DatabaseUnavailable, InvalidArgument
from dbos_pg.payloads import Formats, Hint
from dbos_pg.run.context import Place
from dbos_pg.run.middleware import Hooks
from dbos_pg.run.run import Run

# Between the looks of a wait on a borrowed connection, which hears no notifications.
FIRST_POLL_SECONDS, LONGEST_POLL_SECONDS = 0.01, 0.2


class EngineAccess(ABC):
    _formats: Formats
    _hooks: Hooks
    _application: str | None
    _is_strict: bool
    _source: ConnectionSource | None = None

    @property
    @abstractmethod
    def schema(self) -> str:
        """The name of the schema that holds the engine."""

    @abstractmethod
    def _engine(self) -> Engine:
        """Raises NotLaunched if there is none."""

    @abstractmethod
    def _place(self) -> Place | None:
        """The workflow or step whose calls on this object are its own, if there is one."""

    @abstractmethod
    def _application_for(self, workflow_name: str) -> str | None:
        """The application that an enqueue is for, unless it names one."""

    def _connect(self) -> Operation[Engine]:
        """The engine, without blocking a task's loop to open it."""
        yield from ()
        return self._engine()

    def _has_engine(self) -> bool:
        return True

    def _in_transaction(self) -> Operation[bool]:
        """Whether the caller has a transaction open on the connection source."""
        if self._source is None or isinstance(self._place(), Run):
            return False
        return bool((yield OnCallersThread(self._source, self._source.in_transaction)))

    def _borrows(self) -> Operation[bool]:
        if self._source is None:
            return False
        return not self._has_engine() or (yield from self._in_transaction())

    def _refuse_wait_in_transaction(self, what: str) -> Operation[None]:
        if (yield from self._in_transaction()):
            raise InvalidArgument(
                f"{what} would wait inside an open transaction, whose starts and messages no "
                "worker can see until it commits: wait after the commit"
            )

    def _use(
        self, action: Callable[[Connection], Any], *, may_repeat: bool = True
    ) -> Operation[Any]:
        if self._source is not None and (yield from self._borrows()):
            work = partial(use_borrowed, self._source, self.schema, action)
            return (yield OnCallersThread(self._source, work))
        engine = yield from self._connect()
        return (yield from self._patiently(engine.database.use(action, may_repeat=may_repeat)))

    def _call(self, call: Call, **cursor: Any) -> Operation[list[Any]]:
        return self._use(lambda each: each.rows(call.statement, call.parameters, **cursor))

    def _operate(
        self, name: str, action: Callable[[Connection], Any], type: Any, *, may_repeat: bool = True
    ) -> Operation[Any]:
        """Do something on a connection. In a workflow it is the step `DBOS.<name>`, of `type`."""
        if isinstance(run := self._place(), Run):
            return recorded_call(run, f"DBOS.{name}", action, Hint.of(type))
        return self._use(action, may_repeat=may_repeat)

    def _forward(self, name: str, call: Call, type: Any = None) -> Operation[Any]:
        """`_operate`, for a SQL function that changes something and gives one value, or none."""

        def action(connection: Connection) -> Any:
            [(value,)] = self._change(connection, call)
            return None if type is None else value

        return self._operate(name, action, type, may_repeat=False)

    def _forward_plural(self, name: str, call: Call) -> Operation[dict[str, Any]]:
        """For a SQL function that gives a row for each workflow: its id, to the last column."""

        def action(connection: Connection) -> dict[str, Any]:
            return {row[0]: row[-1] for row in self._change(connection, call)}

        return self._operate(name, action, dict[str, Any], may_repeat=False)

    def _change(self, connection: Connection, call: Call) -> list[Any]:
        if not self._is_strict:
            return connection.rows(call.statement, call.parameters)
        with connection.transaction():
            connection.execute("set local dbos.strict = on")
            return connection.rows(call.statement, call.parameters)

    def _wait_for(
        self,
        look: Call,
        conditions: Sequence[Condition],
        seconds: float | None,
        is_enough: Callable[[list[Any]], object] = bool,
    ) -> Operation[Any]:
        """Look whenever a condition may hold. Gives the rows, or None if time is up first."""
        give_up_at = None if seconds is None else time.monotonic() + seconds
        if (yield from self._borrows()):
            return (yield from self._poll_for(look, give_up_at, is_enough))
        while True:
            engine = yield from self._connect()
            with engine.watcher.watch(*conditions) as watch:
                outage = None
                try:
                    if is_enough(rows := (yield from self._call(look))):
                        return rows
                except DatabaseUnavailable as error:
                    outage = error
                remaining = None if give_up_at is None else give_up_at - time.monotonic()
                if remaining is not None and remaining <= 0:
                    if outage is not None:
                        raise outage
                    return None
                if (here := self._place()) is not None:
                    # A step that waits must notice when it is abandoned.
                    here.check()
                    remaining = min(remaining or 1, 1)
                yield watch.within(remaining)

    def _poll_for(
        self, look: Call, give_up_at: float | None, is_enough: Callable[[list[Any]], object]
    ) -> Operation[Any]:
        pause = FIRST_POLL_SECONDS
        may_wait = give_up_at is None or give_up_at > time.monotonic()
        while not is_enough(rows := (yield from self._call(look))):
            if may_wait:
                yield from self._refuse_wait_in_transaction("this call")
            remaining = pause if give_up_at is None else give_up_at - time.monotonic()
            if remaining <= 0:
                return None
            yield Promise[None]().within(min(pause, remaining))
            pause = min(pause * 1.5, LONGEST_POLL_SECONDS)
        return rows

    def _check_connection(self, connection: Any) -> None:
        if connection is not None and isinstance(self._place(), Run):
            raise InvalidArgument(
                "a replay would repeat what a workflow's body does on `connection`: "
                "do it in a @dbos.transaction, on that step's own connection"
            )

    def _patiently(self, effect: Effect) -> Operation[Any]:
        return patiently(effect, self._place)

"""What an app and a client have in common: a way to the engine."""

from abc import ABC, abstractmethod
from typing import Any

from dbos_pg.core.operations import Effect, Operation
from dbos_pg.core.promise import Promise
from dbos_pg.db.calls import Call
from dbos_pg.db.engine import Engine
from dbos_pg.errors import DatabaseUnavailable
from dbos_pg.payloads import Formats
from dbos_pg.worker.context import Place


class Gateway(ABC):
    _formats: Formats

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

    def _call(self, call: Call, **cursor: Any) -> Operation[list[Any]]:
        engine = yield from self._connect()
        rows: list[Any] = yield from self._patiently(engine.database.call(call, **cursor))
        return rows

    def _patiently(self, effect: Effect) -> Operation[Any]:
        """Code in a workflow waits out an outage, which must not become the workflow's outcome."""
        while True:
            try:
                return (yield effect)
            except DatabaseUnavailable:
                if (here := self._place()) is None:
                    raise
                here.run.check()
            yield Promise[None]().within(0.5)

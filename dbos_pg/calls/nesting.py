"""An open transaction, as its body sees it. One that the body calls joins it, under a savepoint."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from dbos_pg.core.operations import Effect
from dbos_pg.errors import InvalidArgument
from dbos_pg.run.context import Place, place
from dbos_pg.run.invoke import Invoke

logger = logging.getLogger("dbos_pg")

EndCallback = Callable[[Exception | None], object]
_outermost: ContextVar["Outermost | None"] = ContextVar("dbos_pg transaction", default=None)


class OpenTransaction:
    """For libraries that keep state over a transaction's `connection`.

    A transaction that this one calls runs in `savepoint()`, a context manager that may be replaced.
    `depth` counts those that are running.
    """

    def __init__(self, connection: Any, callbacks: list[EndCallback] | None) -> None:
        self.connection, self._callbacks = connection, callbacks
        self.savepoint: Callable[[], Any] = connection.transaction
        self.depth = 0

    def on_end(self, callback: Callable[[Exception | None], object]) -> None:
        """Call this outside the workflow, with None after the commit, or else with the error.

        What it raises is logged after a commit, and otherwise replaces the error. A worker that
        stops or loses the workflow first does not call it.
        """
        if self._callbacks is None:
            raise InvalidArgument("on_end cannot follow a transaction that the caller began")
        self._callbacks.append(callback)


class Outermost:
    """The effect of running the body that others may join."""

    def __init__(
        self, body: Effect, transaction: OpenTransaction, level: str | None, *, is_supplied: bool
    ) -> None:
        self.body, self.transaction = body, transaction
        self.level, self.is_supplied = level, is_supplied
        self._is_open = False
        self._place: Place | None = None

    @staticmethod
    def around_caller() -> "Outermost | None":
        # A task or a workflow that the body started may have its context, and outlive it.
        found = _outermost.get()
        return found if found and found._is_open and found._place is place.get() else None

    def perform(self) -> Any:
        with self._joinable():
            return self.body.perform()

    async def perform_async(self) -> Any:
        with self._joinable():
            return await self.body.perform_async()

    @contextmanager
    def _joinable(self) -> Iterator[None]:
        self._is_open, self._place = True, place.get()
        token = _outermost.set(self)
        try:
            yield
        finally:
            self._is_open = False
            _outermost.reset(token)


class Nested:
    def __init__(self, body: Invoke, outer: OpenTransaction, savepoint: Callable[[], Any]) -> None:
        self._body, self._outer, self._savepoint = body, outer, savepoint

    def perform(self) -> Any:
        with self._ending_on_error(), self._savepoint():
            return self._body.perform()

    async def perform_async(self) -> Any:
        with self._ending_on_error():
            async with self._savepoint():
                return await self._body.perform_async()

    @contextmanager
    def _ending_on_error(self) -> Iterator[None]:
        outer = self._outer
        callbacks = [] if outer._callbacks is None else outer._callbacks
        before = len(callbacks)
        outer.depth += 1
        try:
            yield
        except BaseException as error:
            undone, callbacks[before:] = callbacks[before:], []
            if isinstance(error, Exception) and (replaced := tell_end(undone, error)):
                raise replaced from error
            raise
        finally:
            outer.depth -= 1


def tell_end(callbacks: list[EndCallback], error: Exception | None) -> Exception | None:
    """Calls and forgets them. Gives the error that one raised in place of `error`."""
    replaced = None
    # A replay does not call them, so their durable calls must take no step ids.
    token = place.set(None)
    try:
        while callbacks:
            try:
                callbacks.pop(0)(replaced or error)
            except Exception as raised:
                if error is None:
                    logger.exception("a callback failed after its transaction had committed")
                else:
                    replaced = raised
    finally:
        place.reset(token)
    return replaced

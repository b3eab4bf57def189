"""A step's body on a thread or task of its own, so that its workflow can leave it behind."""

import asyncio
import contextvars
from functools import partial
from typing import Any

from dbos_pg.core.loops import keep_running
from dbos_pg.core.operations import Effect
from dbos_pg.core.promise import Promise
from dbos_pg.core.threads import fulfil, start_thread
from dbos_pg.errors import StepTimeout
from dbos_pg.run.ownership import RunEnded


class Detached:
    def __init__(
        self, name: str, body: Effect, timeout: float | None, abandoned: Promise[bool]
    ) -> None:
        self._name, self._body, self._timeout, self._abandoned = name, body, timeout, abandoned
        self._outcome: Promise[Any] = Promise()
        abandoned.on_settled(partial(self._outcome.reject, RunEnded(f"{name} was abandoned")))

    def perform(self) -> Any:
        work = partial(contextvars.copy_context().run, self._body.perform)
        start_thread("step", partial(fulfil, self._outcome, work))
        self._outcome.within(self._timeout).perform()
        return self._result()

    async def perform_async(self) -> Any:
        task = asyncio.create_task(self._fulfil())
        keep_running(task)
        try:
            await self._outcome.within(self._timeout).perform_async()
            return self._result()
        finally:
            task.cancel()

    async def _fulfil(self) -> None:
        try:
            self._outcome.resolve(await self._body.perform_async())
        except BaseException as error:
            self._outcome.reject(error)

    def _result(self) -> Any:
        if self._outcome.is_settled:
            return self._outcome.perform()
        self._abandoned.resolve(True)
        raise StepTimeout(f"step {self._name!r} ran past its timeout of {self._timeout:g} s")

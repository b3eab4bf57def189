"""A step's body on a thread or task of its own, so that its workflow can leave it behind."""

import asyncio
import contextvars
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

from dbos_pg.calls.retry_policy import Policy
from dbos_pg.core.loops import keep_running
from dbos_pg.core.operations import Effect
from dbos_pg.core.promise import Promise
from dbos_pg.core.threads import fulfil, start_thread
from dbos_pg.errors import StepTimeout
from dbos_pg.run.ownership import RunEnded
from dbos_pg.run.progress import Progress


class Detached:
    def __init__(
        self, name: str, body: Effect, policy: Policy, progress: Progress, abandoned: Promise[bool]
    ) -> None:
        self._name, self._body, self._abandoned = name, body, abandoned
        self._policy, self._progress, self._started_at = policy, progress, time.monotonic()
        self._outcome: Promise[Any] = Promise()
        abandoned.on_settled(partial(self._outcome.reject, RunEnded(f"{name} was abandoned")))

    def perform(self) -> Any:
        work = partial(contextvars.copy_context().run, self._body.perform)
        start_thread("step", partial(fulfil, self._outcome, work))
        for pause in self._pauses():
            pause.perform()
        return self._outcome.perform()

    async def perform_async(self) -> Any:
        task = asyncio.create_task(self._fulfil())
        keep_running(task)
        try:
            for pause in self._pauses():
                await pause.perform_async()
            return self._outcome.perform()
        finally:
            task.cancel()

    async def _fulfil(self) -> None:
        try:
            self._outcome.resolve(await self._body.perform_async())
        except BaseException as error:
            self._outcome.reject(error)

    def _pauses(self) -> Iterator[Effect]:
        """Ends once there is an outcome, or raises StepTimeout."""
        while not self._outcome.is_settled:
            ends_at, fault = min(self._limits(), default=(None, ""))
            seconds = None if ends_at is None else ends_at - time.monotonic()
            if seconds is not None and seconds <= 0:
                self._abandoned.resolve(True)
                raise StepTimeout(f"step {self._name!r} {fault}")
            yield self._outcome.within(seconds)

    def _limits(self) -> Iterator[tuple[float, str]]:
        if (seconds := self._policy.timeout) is not None:
            yield self._started_at + seconds, f"ran past its timeout of {seconds:g} s"
        if (seconds := self._policy.stall_timeout) is not None:
            fault = f"reported no progress for its stall_timeout of {seconds:g} s"
            yield self._progress.heard_at + seconds, fault

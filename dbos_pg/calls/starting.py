"""`step.start(...)`: a step or transaction that runs beside its caller."""

import asyncio
import contextvars
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

from dbos_pg.calls.sync_and_async import twins
from dbos_pg.core.loops import keep_running
from dbos_pg.core.operations import Operation, drive, drive_async, just, mapped
from dbos_pg.core.promise import Promise
from dbos_pg.core.threads import fulfil, start_thread
from dbos_pg.errors import InvalidArgument, StepBuiltElsewhere
from dbos_pg.run.context import place
from dbos_pg.run.history import Recorded
from dbos_pg.run.numbering import DurableCall
from dbos_pg.run.run import Run

R = TypeVar("R", covariant=True)


class StepHandle(Generic[R]):
    """A step that was started. A workflow does not end before it, and fails with its error if the
    body has not asked for the result."""

    def __init__(self, name: str, run: Run | None, wait: Callable[[], Operation[R]]) -> None:
        self._name, self._run, self._wait = name, run, wait

    def __repr__(self) -> str:
        return f"StepHandle({self._name!r})"

    def _result(self) -> Operation[R]:
        """Wait for the step, and return its result or raise its error."""
        if (run := self._run) is not None:
            if place.get() is not run:
                raise StepBuiltElsewhere(
                    f"{self._name} was started in {run}, and only its body can wait for the result"
                )
            run.check_builder(self._name)
        return self._wait()

    result, result_async = twins(_result, can_race=False)


def start_recorded(
    run: Run,
    call: DurableCall,
    operation: Operation[Recorded],
    load: Callable[[Recorded], Any],
    *,
    can_await: bool,
) -> StepHandle[Any]:
    """Unless `can_await`, the operation needs a thread."""
    wait, outcome = run.start(call, operation, can_await), Promise[Any]()

    def result_of(recorded: Recorded) -> Any:
        run.started.pop(call, None)
        if not outcome.is_settled:
            fulfil(outcome, partial(load, recorded))
        return outcome.perform()

    def result() -> Operation[Any]:
        return mapped(wait(), result_of)

    run.started[call] = result
    return StepHandle(call.name, run, result)


def start_unrecorded(name: str, operation: Operation[Any], *, is_async: bool) -> StepHandle[Any]:
    """Outside a workflow's body it is a plain call, in a task or a thread."""
    outcome, loop = Promise[Any](), asyncio._get_running_loop() if is_async else None

    async def in_task() -> None:
        try:
            outcome.resolve(await drive_async(operation))
        except BaseException as error:
            outcome.reject(error)

    if loop is not None:
        keep_running(loop.create_task(in_task()))
    else:
        work = (lambda: asyncio.run(in_task())) if is_async else None
        work = work or partial(fulfil, outcome, partial(drive, operation))
        start_thread("step", partial(contextvars.copy_context().run, work))
    return StepHandle(name, None, partial(just, _Unblocking(outcome, loop)))


class _Unblocking:
    def __init__(self, outcome: Promise[Any], loop: asyncio.AbstractEventLoop | None) -> None:
        self._outcome, self._loop = outcome, loop
        self.perform_async = outcome.perform_async

    def perform(self) -> Any:
        if self._loop is not None and asyncio._get_running_loop() is self._loop:
            raise InvalidArgument(
                "waiting here would block the loop that runs the step: await result_async() instead"
            )
        return self._outcome.perform()

"""Running a workflow's body, from its stored input to its encoded outcome."""

import asyncio
from collections.abc import Callable
from typing import Any, NamedTuple

from dbos_pg.core.operations import Operation
from dbos_pg.errors import UnknownSerialization
from dbos_pg.worker.context import place
from dbos_pg.worker.history import counts_from_one
from dbos_pg.worker.run import Run


class Invoke(NamedTuple):
    """The effect of calling a user's function."""

    function: Callable[..., Any]
    args: Any
    kwargs: Any

    def perform(self) -> Any:
        return self.function(*self.args, **self.kwargs)

    async def perform_async(self) -> Any:
        return await self.function(*self.args, **self.kwargs)


def run_body(run: Run, serialization: str | None, input: str | None) -> Operation[None]:
    """Must be driven in a context of its own."""
    place.set(run)
    try:
        run.enter_body()
        if run.trace is not None:
            yield from run.trace.begin(run)
        if counts_from_one(run.history):
            run.park(
                "its steps count from 1, so it was begun by the official Python SDK and must "
                "finish there: a replay here would run recorded steps again",
                cause="diverged",
            )
        try:
            run.format = run.worker.formats.get(serialization)
        except UnknownSerialization as error:
            run.park(str(error))
        yield from _run_to_outcome(run, input)
    except BaseException as error:
        run.leave_body()
        run.crash(error)
        if isinstance(error, GeneratorExit) or _is_interrupt(run, error):
            raise
    finally:
        run.discard_activity()
        if run.trace is not None:
            run.trace.end()


def _run_to_outcome(run: Run, input: str | None) -> Operation[None]:
    definition = run.definition
    try:
        definition.returns.resolve()
        args, kwargs = run.format.load_input(input, definition.arguments)
        value = yield Invoke(definition.function, args, kwargs)
        output, _ = run.format.round_trip(value, definition.returns)
    except Exception as error:
        run.leave_body()
        run.fail(error)
    else:
        run.leave_body()
        run.succeed(output)


def _is_interrupt(run: Run, error: BaseException) -> bool:
    """Ctrl-C lands in whichever task the caller's loop is running, and is meant for the caller."""
    return (
        isinstance(error, KeyboardInterrupt)
        and run.is_async
        and asyncio.get_running_loop() is run.worker.callers_loop
    )

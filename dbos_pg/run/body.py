"""Running a workflow's body, from its stored input to its encoded outcome."""

import asyncio
import traceback
from contextlib import suppress
from typing import Any

from dbos_pg.core.operations import Operation
from dbos_pg.errors import UnknownSerialization
from dbos_pg.payloads.envelopes import explain_lost_attribute
from dbos_pg.run.cancel_request import cancel_error
from dbos_pg.run.context import place, runs_in_body
from dbos_pg.run.invoke import Invoke
from dbos_pg.run.middleware import Outcome, RunInfo, around
from dbos_pg.run.run import Run

_ENDINGS: dict[str, Outcome] = {"suspend_workflows": "suspended", "continue_workflows": "continued"}


def run_body(run: Run, serialization: str | None, input: str | None) -> Operation[None]:
    """Must be driven in a context of its own."""
    place.set(run)
    runs_in_body.add(run)
    try:
        run.check()
        if run.trace is not None:
            yield from run.trace.begin(run)
        run.enter_body()
        if run.history.counts_from_one:
            run.park(
                "its steps count from 1, so it was begun by the official Python SDK and must "
                "finish there: a replay here would run recorded steps again",
                cause="diverged",
            )
        try:
            run.format = run.host.formats.get(serialization)
        except UnknownSerialization as error:
            run.park(str(error))
        yield from _run_to_outcome(run, input)
    except BaseException as error:
        if isinstance(error, asyncio.CancelledError) and run.has_ended:
            _close_generators(error)
        run.crash(error)
        if isinstance(error, GeneratorExit) or _is_interrupt(run, error):
            raise
    finally:
        runs_in_body.discard(run)
        if run.trace is not None:
            run.trace.end(run)


def _run_to_outcome(run: Run, input: str | None) -> Operation[None]:
    definition = run.definition
    try:
        definition.returns.resolve()
        args, kwargs = yield from _load_input(run, input)
        run.cancel_request.is_open = True
        try:
            body = Invoke(definition.function, args, kwargs)
            value = (yield from _in_hooks(run, body)) if run.host.hooks.workflow else (yield body)
        except asyncio.CancelledError as error:
            # The body has awaited a task that its cancel ended.
            if run.cancel_request.was_raised and _is_from_inside(run, error):
                raise cancel_error(run.workflow_id) from error
            raise
        finally:
            run.cancel_request.is_open = False
        # A step that was started and never asked for must neither be cut off nor fail unseen.
        while run.started:
            yield from run.started.pop(next(iter(run.started)))()
        output, _ = run.format.round_trip(value, definition.returns)
    except Exception as error:
        explain_lost_attribute(error)
        # An error may have passed through other coroutines, which this would close.
        if not run.is_async:
            _close_generators(error)
        while run.started:
            with suppress(Exception):
                yield from run.started.pop(next(iter(run.started)))()
        yield from run.leave_body()
        run.fail(error)
    else:
        yield from run.leave_body()
        run.succeed(output)


def _in_hooks(run: Run, body: Invoke) -> Operation[Any]:
    """What unwinds a body whose run has ended is kept from the hooks, since it is no failure."""
    is_replay = run.host.only_replays or not run.history.is_empty
    name = run.definition.name
    info = RunInfo(run.workflow_id, name, body.args, body.kwargs, is_replay, run.is_async)
    with around(run.host.hooks.workflow, info):
        try:
            value = yield body
        except BaseException as error:
            if not run.has_ended:
                info.outcome = "raised"
                raise
            value = error
        if not run.has_ended:
            info.outcome = "returned"
            return value
        info.outcome = _ENDINGS.get(run.last_write.function if run.last_write else "", "stopped")
    if isinstance(value, BaseException):
        raise value
    return value


def _load_input(run: Run, input: str | None) -> Operation[Any]:
    """What reading adds to the input is stored first, as is a change of the workflow's format."""
    definition, format = run.definition, run.format
    try:
        subject = f"the input of workflow {run.workflow_id!r}"
        if run.history.context is not None:
            run.host.formats.context_vars.restore(run.history.context)
        call, amended, _ = format.read_input(input, definition.arguments, subject)
        if own := run.host.formats.taking_over(format, definition.serialization, definition.name):
            format, amended = own, own.take_over_input(amended or input, call)
    except Exception as error:
        # It was readable when the recorded steps ran, and failing would leave them half done.
        if run.numbering.last_known_id >= 0:
            run.park(f"its input is unreadable: {error}")
        raise
    if amended is not None and not run.host.only_replays:
        item = {"act": "amend_input", "input": amended, "serialization": format.tag}
        yield from run.unrefused(run.write("perform_steps", item, len(amended)))
        # That wait was ours, and not the body's.
        run.enter_body()
    run.format = format
    return call


def _is_from_inside(run: Run, error: BaseException) -> bool:
    task = asyncio.current_task()
    return not (isinstance(error, Exception) or run.has_ended or task is None or task.cancelling())


def _close_generators(error: BaseException) -> None:
    """Left to the cycle collector, their `finally` blocks would call steps in any workflow."""
    traceback.clear_frames(error.__traceback__)


def _is_interrupt(run: Run, error: BaseException) -> bool:
    """Ctrl-C lands in whichever task the caller's loop is running, and is meant for the caller."""
    return (
        isinstance(error, KeyboardInterrupt)
        and run.is_async
        and asyncio.get_running_loop() is run.host.callers_loop
    )

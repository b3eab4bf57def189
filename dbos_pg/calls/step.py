"""Steps: `@step` and `run_step`."""

import functools
import sys
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from dataclasses import replace
from types import FrameType
from typing import Any, NamedTuple, ParamSpec, TypeVar, overload

from dbos_pg.calls.attempt import Asked, InNestedThread, InThread, StepAttempt, StepStatus
from dbos_pg.calls.nesting import Outermost
from dbos_pg.calls.progress import NestedStep
from dbos_pg.calls.records import StepResult
from dbos_pg.calls.retry_after import RetryAfter, underlying
from dbos_pg.calls.retry_policy import ONCE, Policy
from dbos_pg.calls.starting import StepHandle, start_recorded, start_unrecorded
from dbos_pg.calls.step_function import StepFunction
from dbos_pg.calls.sync_and_async import (
    AsyncCall,
    refuse_in_async_workflow,
    refuse_in_sync_workflow,
    warn_if_in_stray_thread,
)
from dbos_pg.core.arguments import Duration, require_count, require_text, to_seconds, to_strings
from dbos_pg.core.function_like import Handler, looks_async
from dbos_pg.core.operations import Effect, Operation, done, drive, just, mapped
from dbos_pg.db.watcher import Condition
from dbos_pg.db.writes import Item
from dbos_pg.errors import InsideStep, InvalidArgument, SerializationError, StepInterrupted
from dbos_pg.payloads import Hint
from dbos_pg.run.context import Place, place
from dbos_pg.run.definition import is_async_function, name_of
from dbos_pg.run.history import Recorded
from dbos_pg.run.invoke import Invoke
from dbos_pg.run.numbering import DurableCall
from dbos_pg.run.run import Run
from dbos_pg.run.suspension import Wait

P = ParamSpec("P")
R = TypeVar("R")


class Step(NamedTuple):
    name: str
    function: Callable[..., Any]
    is_async: bool
    returns: Hint
    policy: Policy
    former_names: Sequence[str]


@overload
def step(function: Callable[P, R], /) -> StepFunction[P, R]: ...
@overload
def step(
    *,
    name: str | None = None,
    max_attempts: int = 1,
    retry_interval: Duration = 1,
    backoff: float = 2,
    max_retry_interval: Duration | None = None,
    should_retry: Callable[[Exception], bool] | None = None,
    timeout: Duration | None = None,
    preemptible: bool = False,
    stall_timeout: Duration | None = None,
    progress_type: Any = None,
    jitter: float = 0,
    at_most_once: bool = False,
    former_names: Iterable[str] = (),
) -> Callable[[Callable[P, R]], StepFunction[P, R]]: ...
def step(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    max_attempts: int = 1,
    retry_interval: Duration = 1,
    backoff: float = 2,
    max_retry_interval: Duration | None = None,
    should_retry: Callable[[Exception], bool] | None = None,
    timeout: Duration | None = None,
    preemptible: bool = False,
    stall_timeout: Duration | None = None,
    progress_type: Any = None,
    jitter: float = 0,
    at_most_once: bool = False,
    former_names: Iterable[str] = (),
) -> Any:
    """Make a function a step: in a workflow its outcome is recorded, and it never runs again.

    After a failure it is tried again `retry_interval` later, then `backoff` times as long, up to
    `max_retry_interval` (an hour, unless `retry_interval` is longer), less a random share of up to
    `jitter`. `timeout` bounds each attempt, and `stall_timeout` the time between its calls of
    `report_progress`, whose values are of `progress_type`. A `preemptible` step is abandoned when
    its workflow is cancelled. An `at_most_once` step that was cut off raises StepInterrupted. A
    renamed step lists its `former_names`, oldest first, so that records under them still replay.
    """
    first_pause = to_seconds("retry_interval", retry_interval)
    policy = Policy(
        require_count("max_attempts", max_attempts),
        first_pause,
        backoff,
        max(first_pause, 3600)
        if max_retry_interval is None
        else to_seconds("max_retry_interval", max_retry_interval),
        should_retry,
        None if timeout is None else to_seconds("timeout", timeout),
        preemptible,
        None if stall_timeout is None else to_seconds("stall_timeout", stall_timeout),
        jitter,
        at_most_once,
    )

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        typed = policy
        if progress_type is not None:
            typed = replace(policy, progress_hint=Hint(progress_type, function))
        declared = declare(name, function, typed, former_names=former_names)
        call = _async_call(declared) if declared.is_async else _blocking_call(declared)
        start = functools.partial(_start, declared)
        return StepFunction(function, call, start, is_async=declared.is_async)

    return decorate if function is None else decorate(function)


def run_step(name: str, function: Callable[..., R], /, *args: Any, type: Any = None) -> R:
    """Run any function as a step. `type` stands in for its return annotation."""
    here = refuse_in_async_workflow("run_step", "await run_step_async(...)")
    declared = declare(name, function, ONCE, type)
    if declared.is_async:
        raise InvalidArgument(f"{name} is async: await run_step_async(...) in an async workflow")
    result: R = drive(_build(here, declared, args, {}))
    return result


@overload
def run_step_async(
    name: str, function: Callable[..., Awaitable[R]], /, *args: Any, type: Any = None
) -> Coroutine[Any, Any, R]: ...
@overload
def run_step_async(
    name: str, function: Callable[..., R], /, *args: Any, type: Any = None
) -> Coroutine[Any, Any, R]: ...
@looks_async
def run_step_async(
    name: str, function: Callable[..., Any], /, *args: Any, type: Any = None
) -> Coroutine[Any, Any, Any]:
    """Like `run_step`. A plain `def` runs in a thread."""
    here = refuse_in_sync_workflow("run_step_async", "call run_step(...)")
    declared = declare(name, function, ONCE, type)
    return AsyncCall(declared.name, here, lambda: _build(here, declared, args, {}))


def declare(
    name: str | None,
    function: Callable[..., Any],
    policy: Policy,
    type: Any = None,
    former_names: Iterable[str] = (),
) -> Step:
    require_text(name=name)
    name = _checked_name(name_of(function, name))
    former = [_checked_name(each) for each in to_strings("former_names", former_names)]
    is_async = is_async_function(function)
    returns = Hint.returned_by(function) if type is None else Hint.of(type)
    return Step(name, function, is_async, returns, policy, former)


def _checked_name(name: str) -> str:
    if not name.strip():
        raise InvalidArgument("a step's name must not be empty or blank")
    if len(name.encode()) > 512:
        raise InvalidArgument(f"a step's name is {len(name.encode())} bytes long; the limit is 512")
    if name.startswith("DBOS."):
        raise InvalidArgument(
            f"the step name {name!r} is reserved, as are all that start with DBOS."
        )
    return name


def _blocking_call(declared: Step) -> Handler:
    fix = f"make it async, or await run_step_async({declared.name!r}, ...) to run it in a thread"

    def call(args: Any, kwargs: Any) -> Any:
        here = refuse_in_async_workflow(declared.name, fix)
        if isinstance(here, Run):
            return drive(_build(here, declared, args, kwargs, sys._getframe(1).f_back))
        warn_if_in_stray_thread(here, declared.name)
        return _unrecorded(here, declared, Invoke(declared.function, args, kwargs)).perform()

    return call


def _async_call(declared: Step) -> Handler:
    def call(args: Any, kwargs: Any) -> Any:
        here = refuse_in_sync_workflow(declared.name, "make both async, or both plain functions,")
        caller = sys._getframe(1).f_back
        return AsyncCall(declared.name, here, lambda: _build(here, declared, args, kwargs, caller))

    return call


def _start(declared: Step, args: Any, kwargs: Any) -> StepHandle[Any]:
    run = place.get()
    if not isinstance(run, Run):
        plainly = just(_unrecorded(run, declared, Invoke(declared.function, args, kwargs)))
        return start_unrecorded(declared.name, plainly, is_async=declared.is_async)
    call, operation, result = _prepare(run, declared, args, kwargs)
    return start_recorded(run, call, operation, result.load, can_await=True)


def _build(
    here: Place | None, declared: Step, args: Any, kwargs: Any, caller: FrameType | None = None
) -> Operation[Any]:
    if not isinstance(here, Run):
        warn_if_in_stray_thread(here, declared.name)
        body = (Invoke if declared.is_async else InNestedThread)(declared.function, args, kwargs)
        return just(_unrecorded(here, declared, body))
    call, operation, result = _prepare(here, declared, args, kwargs, caller)
    return mapped(here.outcome(call, operation), result.load)


def _unrecorded(here: Place | None, declared: Step, body: Effect) -> Effect:
    if not isinstance(here, StepAttempt):
        return body
    if declared.policy.at_most_once and (Outermost.around_caller() or not here.is_at_most_once):
        caller = "a transaction" if Outermost.around_caller() else here
        raise InsideStep(
            f"{declared.name} is at_most_once, but was called in {caller}, which may run again. "
            "Call it from the workflow, or from a step that is at_most_once too"
        )
    return NestedStep(here, body)


def _prepare(
    run: Run, declared: Step, args: Any, kwargs: Any, caller: FrameType | None = None
) -> tuple[DurableCall, Operation[Recorded], StepResult]:
    declared.returns.resolve()
    declared.policy.progress_hint.resolve()
    call = run.number(declared.name, "step", former_names=declared.former_names, caller=caller)
    result = StepResult(run, call, declared.returns)
    if call.recorded is not None:
        return call, done(call.recorded), result
    body = (Invoke if declared.is_async else InThread)(declared.function, args, kwargs)
    asked = Asked(call, run.site(caller), body)
    return call, _carry_out(run, asked, body, declared.policy, result), result


def _carry_out(
    run: Run, asked: Asked, body: Invoke, policy: Policy, result: StepResult
) -> Operation[Recorded]:
    call = asked.call
    item, failures = call.item(), call.failures
    if failures:
        yield from _back_off(run, call, call.item(attempt=failures, retry_in_ms=0))
    # The last progress, and the tag of its format.
    stored: tuple[str, str] | None = None
    if call.step_id in run.history.begun:
        item["has_progress"] = True
    if policy.at_most_once or "has_progress" in item:
        beginning = call.item(act="begin_step", at_most_once=policy.at_most_once)
        run.check_wanted(call)
        _, left = yield from run.unrefused(run.write("perform_steps", beginning))
        if left.get("is_interrupted"):
            item["error"] = run.format.dump_error(_interrupted(call))
        elif left.get("progress") is not None:
            stored = left["progress"], left["serialization"]
    started = time.monotonic()
    while "error" not in item:
        status = StepStatus(call.step_id, failures + 1, policy.max_attempts)
        if stored is not None:
            status.progress = _load_progress(run, call, policy, *stored)
        attempt = StepAttempt(run, asked, status, body, policy)
        try:
            try:
                value = yield attempt
            except Exception as error:
                if not policy.retries(status.attempt, error):
                    raise
                failure = call.item(
                    attempt=status.attempt,
                    error=run.format.dump_error(underlying(error)),
                    retry_in_ms=policy.pause_ms(status.attempt, error),
                )
            else:
                item["output"] = result.encode(value)
                break
        except Exception as error:
            if isinstance(error, RetryAfter) and policy.max_attempts == 1:
                run.format.warn_once(
                    f"step {call.name!r} raised RetryAfter, but has only one attempt: "
                    "to have it tried again, give it max_attempts"
                )
            item["error"] = run.format.dump_error(underlying(error))
            break
        finally:
            if (report := attempt.progress.latest) is not None:
                item["has_progress"] = True
        if report is not None:
            stored = report.text, run.format.tag
            last = attempt.progress.item(report)
            run.check_wanted(call)
            yield from run.unrefused(run.write("perform_steps", last, len(report.text)))
        failures += 1
        yield from _back_off(run, call, failure)

    item["serialization"] = run.format.tag
    item["elapsed_ms"] = round((time.monotonic() - started) * 1000)
    if failures:
        item["attempts"] = failures + 1
    size = len(item.get("output") or item["error"])
    verdict, detail = yield from run.unrefused(run.record(call, "checkpoint_steps", item, size))
    if verdict == "taken":
        run.park(f"step {call.step_id} ({call.name!r}) has the record of {detail['name']!r}")
    return result.as_recorded(item, detail)


def _interrupted(call: DurableCall) -> StepInterrupted:
    return StepInterrupted(
        f"step {call.step_id} ({call.name!r}) is at_most_once, and was cut off before its outcome "
        "was recorded. It may or may not have had its effect"
    )


def _load_progress(run: Run, call: DurableCall, policy: Policy, text: str, tag: str) -> Any:
    subject = f"the progress of step {call.step_id} ({call.name!r})"
    try:
        return run.host.formats.get(tag).load(text, policy.progress_hint, subject)
    except SerializationError as error:
        run.park(f"{subject} is unreadable: {error}")


def _back_off(run: Run, call: DurableCall, failure: Item) -> Operation[None]:
    while True:
        run.check_wanted(call)
        verdict, detail = yield from run.unrefused(run.write("fail_attempts", failure))
        if verdict == "done":
            break
        # An operator may end it early.
        due = Condition("retry", run.workflow_id, offset=call.step_id)
        with run.host.engine.watcher.watch(due) as watch:
            yield from run.suspension.wait(Wait(call, watch, (), detail, timer_kind="retry"))
    yield from run.suspension.pause_if_draining()

"""`@transaction`: a step whose database writes commit exactly once."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, TypeVar, overload

import psycopg

from dbos_pg.api.launches import launched
from dbos_pg.calls.attempt import Asked
from dbos_pg.calls.nesting import Nested, Outermost
from dbos_pg.calls.policy import ONCE
from dbos_pg.calls.records import StepResult
from dbos_pg.calls.starting import start_recorded, start_unrecorded
from dbos_pg.calls.step import Step, declare
from dbos_pg.calls.step_function import StepFunction
from dbos_pg.calls.transaction import Body, transact, transact_unrecorded
from dbos_pg.calls.twins import (
    AsyncCall,
    refuse_in_async_workflow,
    refuse_in_sync_workflow,
    warn_if_in_stray_thread,
)
from dbos_pg.core.operations import Operation, drive, just, mapped
from dbos_pg.db.step_sessions import beginning
from dbos_pg.db.transactions import OneConnection
from dbos_pg.errors import InvalidArgument, NotLaunched
from dbos_pg.run.context import Place, place
from dbos_pg.run.history import Recorded
from dbos_pg.run.invoke import Invoke
from dbos_pg.run.numbering import DurableCall
from dbos_pg.run.run import Run

P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S")

_LEVELS = ("read committed", "repeatable read", "serializable")


if TYPE_CHECKING:

    class _Connection(psycopg.Connection[Any], psycopg.AsyncConnection[Any]):  # type: ignore[misc]
        """Fits a parameter of either type, which tells a function from a method."""


class _Decorator(Protocol):
    @overload
    def __call__(
        self, function: "Callable[Concatenate[_Connection, P], R]", /
    ) -> StepFunction[P, R]: ...
    @overload
    def __call__(
        self, function: "Callable[Concatenate[S, _Connection, P], R]", /
    ) -> StepFunction[Concatenate[S, P], R]: ...
    @overload
    def __call__(self, function: Callable[Concatenate[Any, P], R], /) -> StepFunction[P, R]: ...


@overload
def transaction(function: "Callable[Concatenate[_Connection, P], R]", /) -> StepFunction[P, R]: ...
@overload
def transaction(
    function: "Callable[Concatenate[S, _Connection, P], R]", /
) -> StepFunction[Concatenate[S, P], R]: ...
@overload
def transaction(function: Callable[Concatenate[Any, P], R], /) -> StepFunction[P, R]: ...
@overload
def transaction(
    *,
    name: str | None = None,
    isolation_level: str | psycopg.IsolationLevel = "read committed",
    former_names: Iterable[str] = (),
) -> _Decorator: ...
def transaction(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    isolation_level: str | psycopg.IsolationLevel = "read committed",
    former_names: Iterable[str] = (),
) -> Any:
    """Make a function a step whose writes and checkpoint commit together, or not at all.

    Its first parameter, after any `self` or `cls`, is a psycopg connection, which callers do not
    pass. After a serialisation failure or a deadlock it runs again. `former_names` is as for
    `step`.
    """
    level = str(getattr(isolation_level, "name", isolation_level))
    level = " ".join(level.lower().replace("_", " ").replace("-", " ").split())
    if level not in _LEVELS:
        raise InvalidArgument(
            f"isolation_level must be one of {', '.join(_LEVELS)}, not {isolation_level!r}"
        )

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        declared = declare(name, function, ONCE, former_names=former_names)
        signature = inspect.signature(function)
        parameters = list(signature.parameters.values())
        position = 1 if parameters and parameters[0].name in ("self", "cls") else 0
        if len(parameters) <= position:
            which = "second" if position else "first"
            raise InvalidArgument(
                f"the {which} parameter of {declared.name} must be the connection"
            )
        del parameters[position]
        build = functools.partial(_build, declared, level, position)
        fix = "make both async, or both plain functions,"

        def call(args: Any, kwargs: Any) -> Any:
            if not declared.is_async:
                return drive(build(refuse_in_async_workflow(declared.name, fix), args, kwargs))
            here = refuse_in_sync_workflow(declared.name, fix)
            return AsyncCall(declared.name, here, lambda: build(here, args, kwargs))

        def start(args: Any, kwargs: Any) -> Any:
            if not isinstance(here := place.get(), Run):
                # It must not join the transaction of a caller that goes on meanwhile.
                plainly = _alone(declared, level, position, here, args, kwargs)
                return start_unrecorded(declared.name, plainly, is_async=declared.is_async)
            call, operation, result = _prepare(declared, level, position, here, args, kwargs)
            return start_recorded(here, call, operation, result.load, can_await=declared.is_async)

        decorated: StepFunction[..., Any] = StepFunction(
            function, call, start, is_async=declared.is_async
        )
        vars(decorated)["__signature__"] = signature.replace(parameters=parameters)
        return decorated

    return decorate if function is None else decorate(function)


def _build(
    declared: Step, level: str, position: int, here: Place | None, args: Any, kwargs: Any
) -> Operation[Any]:
    if isinstance(here, Run):
        call, operation, result = _prepare(declared, level, position, here, args, kwargs)
        return mapped(here.outcome(call, operation), result.load)

    if outer := Outermost.around_caller():
        if isinstance(outer.connection, psycopg.AsyncConnection) != declared.is_async:
            raise InvalidArgument(
                f"{declared.name} and the transaction that calls it must both be async, or neither"
            )
        if _LEVELS.index(level) > _LEVELS.index(outer.level):
            raise InvalidArgument(
                f"{declared.name} is {level}, and cannot join a transaction that is {outer.level}"
            )
        invoke = _invoke(declared, position, args, kwargs, outer.connection)
        return just(Nested(invoke, outer.connection))

    warn_if_in_stray_thread(here, declared.name)
    return _alone(declared, level, position, here, args, kwargs)


def _prepare(
    declared: Step, level: str, position: int, run: Run, args: Any, kwargs: Any
) -> tuple[DurableCall, Operation[Recorded], StepResult]:
    declared.returns.resolve()
    call = run.number(declared.name, "transaction", former_names=declared.former_names)
    asked = Asked(call, run.site(), Invoke(declared.function, args, kwargs))
    result = StepResult(run, call, declared.returns)
    body = _body(declared, level, position, args, kwargs)
    return call, transact(run, asked, level, body, result), result


def _alone(
    declared: Step, level: str, position: int, here: Place | None, args: Any, kwargs: Any
) -> Operation[Any]:
    workers = list(launched) if here is None else [here.run.host]
    if len(workers) != 1:
        raise NotLaunched(
            f"outside a workflow, {declared.name} needs exactly one launched app, "
            f"and this process has {len(workers)}"
        )
    engine = workers[0].engine
    source = OneConnection(engine.settings, engine.stall_detector)
    body = _body(declared, level, position, args, kwargs)
    return transact_unrecorded(source, beginning(level, engine.settings), body, here)


def _body(declared: Step, level: str, position: int, args: Any, kwargs: Any) -> Body:
    return lambda connection: Outermost(
        _invoke(declared, position, args, kwargs, connection), connection, level
    )


def _invoke(declared: Step, position: int, args: Any, kwargs: Any, connection: Any) -> Invoke:
    return Invoke(declared.function, (*args[:position], connection, *args[position:]), kwargs)

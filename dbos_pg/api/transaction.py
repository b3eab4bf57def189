"""`@transaction`: a step whose database writes commit exactly once."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    NamedTuple,
    ParamSpec,
    Protocol,
    TypeVar,
    overload,
)

import psycopg

from dbos_pg.api.launches import launched
from dbos_pg.calls.attempt import Asked
from dbos_pg.calls.nesting import EndCallback, Nested, OpenTransaction, Outermost
from dbos_pg.calls.records import StepResult
from dbos_pg.calls.retry_policy import ONCE
from dbos_pg.calls.starting import start_recorded, start_unrecorded
from dbos_pg.calls.step import Step, declare
from dbos_pg.calls.step_function import StepFunction
from dbos_pg.calls.supplied_connections import LEVELS, Connect, Supplied, require_level
from dbos_pg.calls.sync_and_async import (
    AsyncCall,
    refuse_in_async_workflow,
    refuse_in_sync_workflow,
    warn_if_in_stray_thread,
)
from dbos_pg.calls.transaction import Body, transact, transact_unrecorded
from dbos_pg.core.operations import Operation, drive, just, mapped
from dbos_pg.db.connection import Settings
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


class _Declared(NamedTuple):
    step: Step
    # None leaves it to the connection that `connect` gives.
    level: str | None
    # Of the connection among the parameters.
    position: int
    connect: Connect | None

    def supplied(self) -> Supplied | None:
        return self.connect and Supplied(self.step.name, self.connect, self.level)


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
    isolation_level: str | psycopg.IsolationLevel | None = None,
    former_names: Iterable[str] = (),
    connect: Connect | None = None,
) -> _Decorator: ...
def transaction(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    isolation_level: str | psycopg.IsolationLevel | None = None,
    former_names: Iterable[str] = (),
    connect: Connect | None = None,
) -> Any:
    """Make a function a step whose writes and checkpoint commit together, or not at all.

    Its first parameter, after any `self` or `cls`, is a psycopg connection, which callers do not
    pass. After a serialization failure or a deadlock it runs again. `former_names` is as for
    `step`. With `connect`, it runs on the connection which that context manager gives, and by
    default at that connection's isolation level. Otherwise the default is read committed.
    """
    level = None if connect else LEVELS[0]
    if isolation_level is not None:
        level = str(getattr(isolation_level, "name", isolation_level))
        level = " ".join(level.lower().replace("_", " ").replace("-", " ").split())
        if level not in LEVELS:
            raise InvalidArgument(
                f"isolation_level must be one of {', '.join(LEVELS)}, not {isolation_level!r}"
            )
    if connect is not None and not callable(connect):
        raise InvalidArgument(f"connect must be a function, not {type(connect).__name__}")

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
        whole = _Declared(declared, level, position, connect)
        build = functools.partial(_build, whole)
        fix = "make both async, or both plain functions,"
        if connect is not None:
            fix = f"await {declared.name}.start(...).result_async()"
            if declared.is_async:
                raise InvalidArgument(
                    f"{declared.name} must be a plain def, as its connection is sync. "
                    f"In an async workflow, {fix}."
                )

        def call(args: Any, kwargs: Any) -> Any:
            if not declared.is_async:
                return drive(build(refuse_in_async_workflow(declared.name, fix), args, kwargs))
            here = refuse_in_sync_workflow(declared.name, fix)
            return AsyncCall(declared.name, here, lambda: build(here, args, kwargs))

        def start(args: Any, kwargs: Any) -> Any:
            if not isinstance(here := place.get(), Run):
                # It must not join the transaction of a caller that goes on meanwhile.
                plainly = _alone(whole, here, args, kwargs)
                return start_unrecorded(declared.name, plainly, is_async=declared.is_async)
            call, operation, result = _prepare(whole, here, args, kwargs)
            return start_recorded(here, call, operation, result.load, can_await=declared.is_async)

        decorated: StepFunction[..., Any] = StepFunction(
            function, call, start, is_async=declared.is_async
        )
        vars(decorated)["__signature__"] = signature.replace(parameters=parameters)
        return decorated

    return decorate if function is None else decorate(function)


def current_transaction() -> OpenTransaction | None:
    """The transaction whose body is running, or None."""
    outer = Outermost.around_caller()
    return None if outer is None else outer.transaction


def _build(declared: _Declared, here: Place | None, args: Any, kwargs: Any) -> Operation[Any]:
    if isinstance(here, Run):
        call, operation, result = _prepare(declared, here, args, kwargs)
        return mapped(here.outcome(call, operation), result.load)
    if outer := Outermost.around_caller():
        return _join(declared, outer, args, kwargs)
    warn_if_in_stray_thread(here, declared.step.name)
    return _alone(declared, here, args, kwargs)


def _join(declared: _Declared, outer: Outermost, args: Any, kwargs: Any) -> Operation[Any]:
    name, connection = declared.step.name, outer.transaction.connection
    if (declared.connect is not None) != outer.is_supplied:
        raise InvalidArgument(
            f"{name} runs on another connection than the transaction that calls it, "
            "and cannot join that one"
        )
    if isinstance(connection, psycopg.AsyncConnection) != declared.step.is_async:
        raise InvalidArgument(
            f"{name} and the transaction that calls it must both be async, or neither"
        )
    invoke = _invoke(declared, args, kwargs, connection)
    if supplied := declared.supplied():
        return just(Nested(invoke, outer.transaction, lambda: supplied.joining(outer.transaction)))
    require_level(name, declared.level, outer.level)
    return just(Nested(invoke, outer.transaction, outer.transaction.savepoint))


def _prepare(
    declared: _Declared, run: Run, args: Any, kwargs: Any
) -> tuple[DurableCall, Operation[Recorded], StepResult]:
    step = declared.step
    step.returns.resolve()
    call = run.number(step.name, "transaction", former_names=step.former_names)
    asked = Asked(call, run.site(), Invoke(step.function, args, kwargs))
    result, supplied = StepResult(run, call, step.returns), declared.supplied()
    body = _body(declared, supplied, args, kwargs)
    return call, transact(run, asked, declared.level, body, result, supplied), result


def _alone(declared: _Declared, here: Place | None, args: Any, kwargs: Any) -> Operation[Any]:
    supplied = declared.supplied()
    body = _body(declared, supplied, args, kwargs)
    if supplied is not None:
        return transact_unrecorded(supplied, beginning(supplied.opening, Settings()), body, here)
    workers = list(launched) if here is None else [here.run.host]
    if len(workers) != 1:
        raise NotLaunched(
            f"outside a workflow, {declared.step.name} needs exactly one launched app, "
            f"and this process has {len(workers)}"
        )
    engine = workers[0].engine
    source = OneConnection(engine.settings, engine.stall_detector)
    begin = beginning(f"begin isolation level {declared.level}", engine.settings)
    return transact_unrecorded(source, begin, body, here)


def _body(declared: _Declared, supplied: Supplied | None, args: Any, kwargs: Any) -> Body:
    def body(connection: Any, callbacks: list[EndCallback]) -> Outermost:
        is_callers = supplied is not None and supplied.has_joined
        opened = OpenTransaction(connection, None if is_callers else callbacks)
        invoke = _invoke(declared, args, kwargs, connection)
        return Outermost(invoke, opened, declared.level, is_supplied=supplied is not None)

    return body


def _invoke(declared: _Declared, args: Any, kwargs: Any, connection: Any) -> Invoke:
    at = declared.position
    return Invoke(declared.step.function, (*args[:at], connection, *args[at:]), kwargs)

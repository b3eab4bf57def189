"""`@workflow`, and what a workflow function can do."""

import functools
import inspect
from collections.abc import Callable, Coroutine, Iterable
from types import CodeType
from typing import Any, Generic, ParamSpec, Protocol, Self, TypedDict, TypeVar, Unpack, overload

from dbos_pg.api.engine_access import EngineAccess
from dbos_pg.api.handle import WorkflowHandle
from dbos_pg.api.launches import launched, unlaunched_homes, worker_of
from dbos_pg.api.options import StartOptions, debounce_keys, to_request
from dbos_pg.api.starting import start_workflows
from dbos_pg.calls.children import Awaiting
from dbos_pg.calls.sync_and_async import (
    AsyncCall,
    refuse_in_async_workflow,
    refuse_in_sync_workflow,
    twins,
)
from dbos_pg.core.arguments import Duration, require_known
from dbos_pg.core.function_like import looks_async, real_function
from dbos_pg.core.operations import Operation, drive, mapped
from dbos_pg.db.writes import Item
from dbos_pg.errors import InvalidArgument, NotLaunched, WrongInstance
from dbos_pg.payloads import Format
from dbos_pg.run.context import place
from dbos_pg.run.definition import Definition
from dbos_pg.run.run import Run
from dbos_pg.worker.worker import Worker

P = ParamSpec("P")
R = TypeVar("R")
# What calling the workflow gives: its result, or a coroutine for it.
C = TypeVar("C")


class Workflow(Generic[P, R, C]):
    """Call it to run it and wait, or `start` it in the background."""

    __wrapped__: Callable[P, C]
    # With `__name__` and `__code__`, these are what `inspect` asks of a coroutine function.
    __defaults__ = __kwdefaults__ = None

    def __init__(
        self,
        definition: Definition,
        options: StartOptions | None = None,
        debouncing: Item | None = None,
    ) -> None:
        self.__name__ = definition.name
        functools.update_wrapper(self, definition.function, updated=())
        self._definition = definition
        self._options: StartOptions = options or {}
        self._debouncing = debouncing or {}

    @property
    def __code__(self) -> CodeType:
        return real_function(self._call, is_async=self._definition.is_async).__code__

    def __repr__(self) -> str:
        return f"<workflow {self._definition.name}>"

    def __set_name__(self, owner: type, name: str) -> None:
        if "self" in list(inspect.signature(self.__wrapped__).parameters)[:1]:
            raise InvalidArgument(
                f"{name} needs an instance: use app.workflow(obj.{name}, config_name=...)"
            )

    def options(self, **options: Unpack[StartOptions]) -> Self:
        """The same workflow, with these options for its starts."""
        require_known(options, StartOptions)
        return type(self)(self._definition, {**self._options, **options}, self._debouncing)

    def debounce(self, key: str, period: Duration, max_wait: Duration | None = None) -> Self:
        """The same workflow, whose starts under `key` become one run with the last input.

        It runs once `period` has passed with no start, or `max_wait` after the first.
        """
        return type(self)(self._definition, self._options, debounce_keys(key, period, max_wait))

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> C:
        name = self._definition.name
        result: Any
        if self._definition.is_async:
            here = refuse_in_sync_workflow(name, f"call {name}.start(...).result()")
            result = AsyncCall(name, here, lambda: self._call(args, kwargs), can_race=False)
        else:
            refuse_in_async_workflow(name, f"await {name}.start_async(...), then result_async(),")
            result = drive(self._call(args, kwargs))
        return result  # type: ignore[no-any-return]

    def start(self, *args: P.args, **kwargs: P.kwargs) -> WorkflowHandle[R]:
        """Start the workflow, and return once its row has been written."""
        refuse_in_async_workflow("start", "await start_async(...)")
        return drive(self._start(args, kwargs))

    @looks_async
    def start_async(
        self, *args: P.args, **kwargs: P.kwargs
    ) -> Coroutine[Any, Any, WorkflowHandle[R]]:
        """Like `start`."""
        here = refuse_in_sync_workflow("start_async", "call start(...)")
        name = self._definition.name
        return AsyncCall(name, here, lambda: self._start(args, kwargs), can_race=False)

    def _start_many(
        self, arguments: Iterable[tuple[Any, ...]]
    ) -> Operation[list[WorkflowHandle[R]]]:
        """Start the workflow once for each tuple of arguments, all or none."""
        calls: list[tuple[Any, Any]] = [(args, {}) for args in arguments]
        for args, _ in calls:
            if not isinstance(args, tuple):
                raise InvalidArgument(
                    f"start_many takes tuples of arguments, such as (7,), not {type(args).__name__}"
                )
        return self._start_all(calls, many=True)

    start_many, start_many_async = twins(_start_many, can_race=False)

    def _start(
        self, args: Any, kwargs: Any, *, is_awaited: bool = False
    ) -> Operation[WorkflowHandle[R]]:
        started = self._start_all([(args, kwargs)], is_awaited=is_awaited)
        return mapped(started, lambda handles: handles[0])

    def _start_all(
        self, calls: list[tuple[Any, Any]], *, many: bool = False, is_awaited: bool = False
    ) -> Operation[list[WorkflowHandle[R]]]:
        worker, app = self._home()
        definition = self._definition
        format = (worker.formats if worker else app._formats).choose(definition.serialization)
        name, class_name, config_name = definition.key
        request = to_request(
            self._options,
            workflow_name=name,
            class_name=class_name,
            config_name=config_name,
            serialization=format.tag,
        )
        request |= {**self._destination(worker, app), **self._debouncing}
        if many:
            request["many"] = True
        request["inputs"] = [self._input(format, *call) for call in calls]
        connection = self._options.get("connection")
        local = (worker, definition) if worker and request.get("direct") else None
        started = start_workflows(app, request, connection, local, is_awaited=is_awaited)
        loop = worker.callers_loop if worker and definition.is_async else None
        return mapped(
            started,
            lambda ids: [WorkflowHandle(app, each, definition.returns, loop) for each in ids],
        )

    def _destination(self, worker: Worker | None, app: EngineAccess) -> Item:
        """The keys of a request that say who is to run it."""
        is_direct = self._options.get("queue") is None and not self._debouncing
        if worker is None:
            is_direct, version = False, unlaunched_homes[self._definition][1]
        else:
            # A queued row with no version goes to whichever is the latest by then.
            version = worker.lease.version if is_direct else worker.config.version
        destination = {"application": app._application, "direct": is_direct, "fits": True}
        return destination if version is None else {**destination, "version": version}

    def _input(self, format: Format, args: Any, kwargs: Any) -> str:
        return format.dump_input(args, kwargs, self._definition.arguments)

    def _call(self, args: Any, kwargs: Any) -> Operation[R]:
        started = self._start(args, kwargs, is_awaited=True)
        run = place.get()
        # Both ids are taken at the call, so that calls in a `gather` number alike on every replay.
        awaiting = Awaiting(run, self._definition.returns) if isinstance(run, Run) else None

        def start_and_wait() -> Operation[R]:
            handle = yield from started
            if awaiting is None:
                return (yield from handle._result())
            result: R = yield from awaiting.outcome_of(handle.workflow_id)
            return result

        return start_and_wait()

    def _home(self) -> tuple[Worker | None, EngineAccess]:
        """The launched app that runs this workflow: the current workflow's, or else the newest."""
        definition = self._definition
        homes = {
            worker: app
            for worker, app in list(launched.items())
            if worker.definitions.get(definition.key) is definition
        }
        if (here := place.get()) is not None:
            here.run.check()
            if (worker := worker_of(here.run)) not in homes:
                raise WrongInstance(f"{definition.name} is not registered with the app of {here}")
            return worker, homes[worker]
        if not homes and definition in unlaunched_homes:
            return None, unlaunched_homes[definition][0]
        if not homes:
            raise NotLaunched(
                f"{definition.name} is not registered with an app that is launched in this process"
            )
        return homes.popitem()


class WorkflowSettings(TypedDict, total=False):
    name: str | None
    class_name: str | None
    config_name: str | None
    max_recovery_attempts: int
    serialization: str | None


class Decorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[P, Coroutine[Any, Any, R]], /, **settings: Unpack[WorkflowSettings]
    ) -> Workflow[P, R, Coroutine[Any, Any, R]]: ...
    @overload
    def __call__(
        self, function: Callable[P, R], /, **settings: Unpack[WorkflowSettings]
    ) -> Workflow[P, R, R]: ...
    @overload
    def __call__(self, **settings: Unpack[WorkflowSettings]) -> "Decorator": ...


def workflow_decorator(on_declared: Callable[[Workflow[..., Any, Any]], None]) -> Decorator:
    def workflow(
        function: Callable[..., Any] | None = None,
        /,
        *,
        name: str | None = None,
        class_name: str | None = None,
        config_name: str | None = None,
        max_recovery_attempts: int = 100,
        serialization: str | None = None,
    ) -> Any:
        """Declare a workflow: a function that finishes, whatever happens to the process."""

        def decorate(function: Callable[..., Any]) -> Workflow[..., Any, Any]:
            declared: Workflow[..., Any, Any] = Workflow(
                Definition(
                    function, name, class_name, config_name, max_recovery_attempts, serialization
                )
            )
            on_declared(declared)
            return declared

        return decorate if function is None else decorate(function)

    return workflow


workflow = workflow_decorator(lambda declared: None)

"""`@external`: a typed stub for a workflow that another program serves."""

from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, Protocol, TypedDict, TypeVar, Unpack, overload

from dbos_pg.api.engine_access import EngineAccess
from dbos_pg.api.launches import launched, unlaunched_homes, worker_of
from dbos_pg.api.workflow import Workflow
from dbos_pg.core.arguments import require_text
from dbos_pg.db.writes import Item
from dbos_pg.errors import InvalidArgument, NotLaunched
from dbos_pg.payloads import PORTABLE, Format
from dbos_pg.payloads.annotations import signature_of
from dbos_pg.run.context import place
from dbos_pg.run.definition import Definition
from dbos_pg.worker.worker import Worker

P = ParamSpec("P")
R = TypeVar("R")
C = TypeVar("C")


class Stub(Definition):
    def __init__(
        self, function: Callable[..., Any], name: str | None, application: str | None
    ) -> None:
        super().__init__(function, name, None, None, 0, PORTABLE)
        self.application, self.signature = application, signature_of(function)


class External(Workflow[P, R, C]):
    _definition: Stub

    def _destination(self, worker: Worker | None, app: EngineAccess) -> Item:
        application = self._definition.application
        return {} if application is None else {"application": application}

    def _input(self, format: Format, args: Any, kwargs: Any) -> str:
        """The other program gets one form of the call, however it was written."""
        self._definition.arguments.fit(args, kwargs)
        bound = self._definition.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return super()._input(format, bound.args, bound.kwargs)

    def _home(self) -> tuple[Worker | None, EngineAccess]:
        """The current workflow's app, or else the only one."""
        if (here := place.get()) is not None:
            here.run.check()
            return (worker := worker_of(here.run)), launched[worker]
        homes: dict[EngineAccess, Worker | None] = {
            app: None for app, _ in unlaunched_homes.values()
        }
        homes = {app: worker for worker, app in list(launched.items())} or homes
        name = self._definition.name
        if not homes:
            raise NotLaunched(f"{name} needs an app that is launched in this process")
        if len(homes) > 1:
            raise InvalidArgument(
                f"this process has several apps, so start {name} from a workflow of the one that "
                f"you mean, or with its enqueue({name!r}, ...)"
            )
        [(app, its_worker)] = homes.items()
        return its_worker, app


class _Settings(TypedDict, total=False):
    name: str | None
    queue: str | None
    application: str | None


class _Decorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[P, Coroutine[Any, Any, R]], /, **settings: Unpack[_Settings]
    ) -> Workflow[P, R, Coroutine[Any, Any, R]]: ...
    @overload
    def __call__(
        self, function: Callable[P, R], /, **settings: Unpack[_Settings]
    ) -> Workflow[P, R, R]: ...
    @overload
    def __call__(self, **settings: Unpack[_Settings]) -> "_Decorator": ...


def _external(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    queue: str | None = None,
    application: str | None = None,
) -> Any:
    """Declare a workflow that another program serves. It is called and started like our own.

    The function gives the parameters and types, and its body never runs. Parameters are sent by
    position, with their defaults, and keyword-only ones by name.
    """
    require_text(queue=queue, application=application)

    def decorate(function: Callable[..., Any]) -> Workflow[..., Any, Any]:
        return External(Stub(function, name, application), {"queue": queue})

    return decorate if function is None else decorate(function)


_external.__name__ = _external.__qualname__ = "external"
external: _Decorator = _external

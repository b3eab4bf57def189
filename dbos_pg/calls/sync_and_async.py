"""Gives each operation its twins: one that blocks, and one to await.

A builder is a plain function that numbers a call and returns its operation. Both twins run the
builder where the call is written.
"""

import functools
import inspect
import logging
import threading
from collections.abc import Callable, Coroutine, Generator
from typing import Any, ParamSpec, TypeVar, get_args

from dbos_pg.core.function_like import looks_async
from dbos_pg.core.operations import Operation, drive, drive_async
from dbos_pg.errors import InsideStep, InvalidArgument, NotInWorkflow, StepBuiltElsewhere
from dbos_pg.run.context import Place, place, runs_in_body
from dbos_pg.run.numbering import DurableCall
from dbos_pg.run.run import Run
from dbos_pg.run.scheduler.scheduler import DurableCoroutine

P = ParamSpec("P")
T = TypeVar("T")
logger = logging.getLogger("dbos_pg")

_warned_of: set[str] = set()


class AsyncCall(DurableCoroutine[T]):
    """Belongs to the place that built it. If never awaited, it only warns, as coroutines do."""

    __slots__ = ("_coroutine", "_place", "calls", "has_started", "name", "racer")

    def __init__(
        self,
        name: str,
        here: Place | None,
        build: Callable[[], Operation[T]],
        *,
        can_race: bool = True,
    ) -> None:
        self.name, self._place, self.has_started = name, here, False
        # The numbered call, if this is one that `select_step` can take.
        self.racer: DurableCall | None = None
        self.calls: list[DurableCall] = []
        if isinstance(here, Run):
            here.numbered = self.calls
        try:
            self._coroutine = drive_async(build())
        finally:
            if isinstance(here, Run):
                here.numbered = None
        self._coroutine.__qualname__ = name  # type: ignore[attr-defined]
        if can_race and self.calls:
            self.racer = self.calls[-1]

    def __await__(self) -> Generator[Any, None, T]:
        return self._started().__await__()

    def send(self, value: Any) -> Any:
        return self._started().send(value)

    def throw(self, *error: Any) -> Any:
        return self._coroutine.throw(*error)

    def close(self) -> None:
        self._coroutine.close()

    def begin(self) -> None:
        """Claim it for a task that is yet to be made."""
        _ = self._started()

    def _started(self) -> Coroutine[Any, Any, T]:
        if not self.has_started:
            if (here := place.get()) is not self._place:
                self.close()
                raise StepBuiltElsewhere(
                    f"{self.name} was built {_describe(self._place)}, and awaited {_describe(here)}"
                )
            self.has_started = True
        return self._coroutine


def twins(
    build: Callable[P, Operation[T]], *, can_race: bool = True
) -> tuple[Callable[P, T], Callable[P, Coroutine[Any, Any, T]]]:
    """For a builder called `_send`, gives `send` and `send_async`."""
    name = build.__name__.lstrip("_")

    @functools.wraps(build)
    def blocking(*args: P.args, **kwargs: P.kwargs) -> T:
        refuse_in_async_workflow(name, f"await {name}_async(...)")
        return drive(build(*args, **kwargs))

    @functools.wraps(build)
    def awaitable(*args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T]:
        here = refuse_in_sync_workflow(f"{name}_async", f"call {name}(...)")
        return AsyncCall(f"{name}_async", here, lambda: build(*args, **kwargs), can_race=can_race)

    blocking.__name__, awaitable.__name__ = name, f"{name}_async"
    # So that `help` shows, and `run_step` rebuilds, the operation's result and not the operation.
    signature = inspect.signature(build)
    result = get_args(signature.return_annotation)[-1]
    for twin in (blocking, awaitable):
        twin.__dict__["__signature__"] = signature.replace(return_annotation=result)
    return blocking, looks_async(awaitable)


def refuse_in_async_workflow(name: str, fix: str) -> Place | None:
    here = place.get()
    if isinstance(here, Run) and here.is_async:
        here.check_builder(name)
        raise InvalidArgument(f"{name} blocks, and the workflow is async: {fix} instead")
    return here


def refuse_in_sync_workflow(name: str, fix: str) -> Place | None:
    here = place.get()
    if isinstance(here, Run) and not here.is_async:
        raise InvalidArgument(f"{name} is async, and the workflow is not: {fix} instead")
    return here


def warn_if_in_stray_thread(here: Place | None, name: str) -> None:
    """A thread that a body spawned does not know its workflow, and looks like any other."""
    if here is not None or not runs_in_body or name in _warned_of:
        return
    if threading.current_thread() is not threading.main_thread():
        _warned_of.add(name)
        logger.warning(
            "step %r was called in a thread outside any workflow, so it is not recorded. If a "
            "workflow started that thread, it runs again at each replay: use step.start(...).",
            name,
        )


def _describe(where: Place | None) -> str:
    return "outside any workflow" if where is None else f"in {where}"


def current_run(name: str) -> Run:
    """For calls that only a workflow's own body may make."""
    here = place.get()
    if here is None:
        raise NotInWorkflow(f"{name} can only be called in a workflow")
    if not isinstance(here, Run):
        raise InsideStep(f"{name} cannot be called in {here}: call it from the workflow's body")
    return here

"""One body's ready queue, tasks and timers, which run only in the turns that its run gives."""

import asyncio
import contextvars
import threading
import time
from collections.abc import Callable, Coroutine
from types import FrameType
from typing import Any, Protocol, TypeVar

from dbos_pg.run.scheduler.blocking import future_for, is_library_call
from dbos_pg.run.scheduler.ready import Handle, ReadyQueue
from dbos_pg.run.scheduler.routing import Router, route
from dbos_pg.run.scheduler.tasks import BodyTask, CallTask, Lane, Stepper, Tasks
from dbos_pg.run.scheduler.timers import Timer, Timers

T = TypeVar("T")


class DurableCoroutine(Coroutine[Any, Any, T]):
    """One durable call, numbered already, so that a task of it makes no call of its own."""

    __slots__ = ()
    has_started: bool
    # Those that it has numbered.
    calls: list[Any]


class Owner(Protocol):
    def on_outside_wake(self) -> None:
        """A callback came in between turns."""

    def on_spawn(self, lane: Lane) -> None: ...


class Scheduler:
    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        owner: Owner,
        package: str,
        seed: int,
        resumes_at_ms: int,
    ) -> None:
        """`package` is the workflow's own, whose code is no library's."""
        self.loop: asyncio.AbstractEventLoop | None = loop
        self.router = Router.of(loop)
        self._owner: Owner | None = owner
        self._package = package
        self._thread_id = threading.get_ident()
        self.ready = ReadyQueue(loop)
        self.tasks = Tasks(self.ready, seed)
        self.timers = Timers(self.ready, self.router.time(), resumes_at_ms)
        self._callbacks: Lane | None = None
        self._made_in_order: dict[int, asyncio.Task[Any]] = {}

    @property
    def is_on_loop(self) -> bool:
        return threading.get_ident() == self._thread_id

    @property
    def is_in_turn(self) -> bool:
        return self.router.active is self and threading.get_ident() == self._thread_id

    @property
    def lane(self) -> Lane:
        """That of the running task. Plain callbacks share one."""
        if (running := self.tasks.running) is not None:
            return running.lane
        self._callbacks = self._callbacks or Lane("callbacks")
        return self._callbacks

    def start(self, body: Coroutine[Any, Any, None], lane: Lane) -> BodyTask:
        context = contextvars.Context()
        context.run(route.set, self)
        return BodyTask(Stepper(body, self.tasks, lane), loop=self.loop, context=context)

    def run_turn(self) -> None:
        router = self.router
        outer, router.active = router.active, self
        try:
            self.ready.run_turn()
        finally:
            router.active = outer

    def release(self) -> None:
        """The body is over, so what it left behind goes on as plain tasks of the host."""
        self.loop = self._owner = None
        for handle in self.ready.handles:
            self.router.call_soon(_run, handle)
        self.ready.handles.clear()
        for timer in self.timers.pending() if self.timers.count else ():
            self.router.call_later(timer.due - time.monotonic(), _run, timer)

    def call_soon(self, callback: Callable[..., object], args: Any, context: Any) -> Handle:
        handle = Handle(callback, args, contextvars.copy_context() if context is None else context)
        self.ready.add(handle)
        if self.router.active is not self and self._owner is not None:
            self._owner.on_outside_wake()
        return handle

    def call_later(
        self, seconds: float, callback: Callable[..., object], args: Any, context: Any
    ) -> Timer:
        context = contextvars.copy_context() if context is None else context
        return self.timers.add(seconds, self.lane, callback, args, context)

    def time(self) -> float:
        return self.timers.time_at(self.timers.clock_ms)

    def create_future(self, caller: FrameType) -> asyncio.Future[Any] | None:
        if caller.f_code is asyncio.shield.__code__:
            _shield(caller.f_locals["inner"])
        running = self.tasks.running
        is_library_task = running is not None and running.is_library_task
        return future_for(caller, self.router.loop, self._package, is_library_task)

    def create_task(
        self, coroutine: Coroutine[Any, Any, Any], caller: FrameType, options: dict[str, Any]
    ) -> asyncio.Task[Any]:
        if not asyncio.iscoroutine(coroutine):
            raise TypeError(f"a coroutine was expected, got {coroutine!r}")
        if (made := self._made_in_order.pop(id(coroutine), None)) is not None:
            return made
        given = _given_to_as_completed(caller)
        if isinstance(given, list | tuple | dict) and any(each is coroutine for each in given):
            # It asks in the order of a set, so all its tasks are made now, in the order given.
            for each in dict.fromkeys(filter(asyncio.iscoroutine, given)):
                self._made_in_order[id(each)] = self._spawn(each, caller, options)
            return self._made_in_order.pop(id(coroutine))
        return self._spawn(coroutine, caller, options, is_unordered=given is not None)

    def _spawn(
        self,
        coroutine: Coroutine[Any, Any, Any],
        caller: FrameType,
        options: dict[str, Any],
        is_unordered: bool = False,
    ) -> BodyTask:
        if isinstance(coroutine, DurableCoroutine):
            return CallTask(Stepper(coroutine, self.tasks, self.lane), loop=self.loop, **options)
        stepper = Stepper(coroutine, self.tasks, self.lane.spawn())
        stepper.lane.is_unordered |= is_unordered
        # As in `wait_for(event.wait())`, where no frame of the task will show who is waiting.
        frame = getattr(coroutine, "cr_frame", None)
        if frame is not None and frame.f_globals.get("__name__", "").startswith("asyncio."):
            stepper.is_library_task = is_library_call(caller, self._package)
        if self._owner is not None:
            self._owner.on_spawn(stepper.lane)
        return BodyTask(stepper, loop=self.loop, **options)


def _shield(future: Any) -> None:
    if isinstance(future, BodyTask):
        future.stepper.is_shielded = True
    # asyncio has no public way to ask what a `gather` awaits.
    for each in getattr(future, "_children", ()):
        _shield(each)


def _given_to_as_completed(frame: FrameType | None) -> Any:
    """Its argument, if it is the one that is making a task."""
    while frame is not None and frame.f_globals.get("__name__") == "asyncio.tasks":
        if frame.f_code.co_qualname in ("as_completed", "_AsCompletedIterator.__init__"):
            return frame.f_locals.get("fs", frame.f_locals.get("aws", ()))
        frame = frame.f_back
    return None


def _run(handle: Handle) -> None:
    if handle.callback is not None:
        handle.context.run(handle.callback, *handle.args)

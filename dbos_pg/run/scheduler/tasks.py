"""The tasks of a body, each with a name that a replay gives it again."""

import asyncio
import hashlib
from collections.abc import Callable, Coroutine, Generator, Iterator
from typing import Any

from dbos_pg.run.scheduler.blocking import Blocked, blocked_on
from dbos_pg.run.scheduler.ready import ReadyQueue


class Lane:
    """A task's place in the body: `0.2` is the third task that the first task spawned.

    It counts what the task does, so that no number depends on which task ran first.
    """

    __slots__ = (
        *("calls", "draws", "is_cleaning_up", "is_for_clean_up", "is_unordered"),
        *("parent", "path", "reacts_to", "spawned"),
    )

    def __init__(self, path: str | None = None, parent: "Lane | None" = None) -> None:
        # None for the body's own task.
        self.path, self.parent = path, parent
        self.calls = self.draws = self.spawned = 0
        # Whether its last call was made while cleaning up, and whether it was spawned so.
        self.is_cleaning_up = self.is_for_clean_up = False
        self.is_unordered: bool = parent is not None and parent.is_unordered
        # The log position of the failure that was being handled when it was spawned.
        self.reacts_to: int | None = None if parent is None else parent.reacts_to

    def spawn(self) -> "Lane":
        path = str(self.spawned) if self.path is None else f"{self.path}.{self.spawned}"
        self.spawned += 1
        # A chain of tasks that each spawn the next may go on for ever.
        if len(path) > 100:
            path = "~" + hashlib.sha256(path.encode()).hexdigest()[:16]
        return Lane(path, self)

    def with_ancestors(self) -> Iterator["Lane"]:
        lane: Lane | None = self
        while lane is not None:
            yield lane
            lane = lane.parent


class Tasks:
    """The unfinished tasks of one body."""

    def __init__(self, ready: ReadyQueue, seed: int) -> None:
        self.ready = ready
        self.running: Stepper | None = None
        self.all: set[BodyTask] = set()
        self.stepped: set[Stepper] = set()
        # Distinct between workflows, since asyncio keeps every task of the process in one set.
        self.next_hash = seed << 10
        self._blocked: dict[Blocked, set[Stepper]] = {}
        self._waiter = object()

    def blocked(self, kind: Blocked) -> set["Stepper"]:
        """Looks only at the tasks that have run since it was last asked."""
        # A part of what a task awaits may have ended without waking it.
        changed = self.stepped.union(self._blocked.get(Blocked.OUTSIDE, ()))
        self.stepped.clear()
        for steppers in self._blocked.values():
            steppers -= changed
        for each in changed:
            if (found := blocked_on(each.awaited, self.all, self._waiter)) is not Blocked.INSIDE:
                self._blocked.setdefault(found, set()).add(each)
        return self._blocked.get(kind, set())

    def forget(self, stepper: "Stepper") -> None:
        self.all.discard(stepper.task)
        self.stepped.discard(stepper)
        for steppers in self._blocked.values():
            steppers.discard(stepper)


class Stepper(Coroutine[Any, Any, Any]):
    """Stands between a task and its coroutine, to see when it runs and what it then awaits."""

    __slots__ = (
        *("awaited", "coroutine", "interruption", "is_library_task", "is_shielded"),
        *("knows_of_end", "lane", "must_end", "task", "tasks"),
    )
    task: "BodyTask"

    def __init__(self, coroutine: Coroutine[Any, Any, Any], tasks: Tasks, lane: Lane) -> None:
        self.coroutine, self.tasks, self.lane = coroutine, tasks, lane
        self.awaited: Any = None
        # Takes the place of the task's next CancelledError.
        self.interruption: BaseException | None = None
        self.is_library_task = self.is_shielded = self.knows_of_end = False
        # If so, it is left alone while it cleans up, and cancelled if it goes on to other work.
        self.must_end = False

    def send(self, value: Any) -> Any:
        if self.interruption is not None:
            # What the task awaited has swallowed its cancellation.
            return self.throw(asyncio.CancelledError())
        return self._step(self.coroutine.send, value)

    def throw(self, *error: Any) -> Any:
        if (interruption := self.interruption) is not None:
            # Any other error is the answer of what it awaited, and is not to be hidden.
            if isinstance(error[0], asyncio.CancelledError):
                error = (interruption,)
            self.interruption = None
            self.task.uncancel()
        return self._step(self.coroutine.throw, *error)

    def close(self) -> None:
        self.coroutine.close()

    def __await__(self) -> Generator[Any, None, Any]:
        return self.coroutine.__await__()

    def __getattr__(self, name: str) -> Any:
        """A task's repr and stack read the coroutine's name and frame."""
        return getattr(self.coroutine, name)

    def _step(self, resume: Callable[..., Any], *arguments: Any) -> Any:
        tasks = self.tasks
        outer, tasks.running = tasks.running, self
        try:
            self.awaited = resume(*arguments)
        except BaseException:
            tasks.forget(self)
            # Leaves no cycle for the collector.
            del self.task, self.awaited
            raise
        finally:
            tasks.running = outer
        tasks.stepped.add(self)
        if self.must_end and not self.lane.is_cleaning_up:
            self.must_end = False
            self.task.cancel()
        return self.awaited


class BodyTask(asyncio.Task[Any]):
    """Hashes by its number, so that a set of tasks has the same order on every replay."""

    def __init__(self, stepper: Stepper, **options: Any) -> None:
        tasks = stepper.tasks
        self.stepper, stepper.task = stepper, self
        self._hash = tasks.next_hash
        tasks.next_hash += 1
        tasks.all.add(self)
        super().__init__(stepper, **options)

    def __hash__(self) -> int:
        return self._hash

    def get_coro(self) -> Any:
        return self.stepper.coroutine

    def cancel(self, msg: Any = None) -> bool:
        if self.stepper.must_end and self.stepper.tasks.running is not None and not self.done():
            # Its parent or its group passes on a cancel that it has heard already.
            return True
        ready = self.stepper.tasks.ready
        outer, ready.cancelling = ready.cancelling, self._hash
        try:
            return super().cancel(msg)
        finally:
            ready.cancelling = outer


class CallTask(BodyTask):
    """A task that is only a durable call. The body meets its error when it looks at the task."""

    is_watched = False
    on_look: Callable[[], object] | None = None

    def add_done_callback(self, callback: Any, /, *, context: Any = None) -> None:
        self.is_watched = True
        self._look()
        if context is None:
            super().add_done_callback(callback)
        else:
            super().add_done_callback(callback, context=context)

    def done(self) -> bool:
        self._look()
        return super().done()

    def result(self) -> Any:
        self._look()
        return super().result()

    def exception(self) -> BaseException | None:
        self._look()
        return super().exception()

    def __await__(self) -> Generator[Any, None, Any]:
        self._look()
        return super().__await__()

    def _look(self) -> None:
        if self.on_look is not None and self.stepper.tasks.running is not None:
            on_look, self.on_look = self.on_look, None
            on_look()

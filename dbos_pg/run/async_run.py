"""A run of an `async def` body, as its durable calls see it. `Turns` runs the body."""

import asyncio
import contextvars
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, NoReturn

from dbos_pg.core.loops import call_on_loop
from dbos_pg.core.operations import Operation, drive, just
from dbos_pg.core.promise import Promise
from dbos_pg.db.writes import Item
from dbos_pg.errors import InvalidArgument
from dbos_pg.run.cancel_request import cancel_error
from dbos_pg.run.failures import Failure, Failures
from dbos_pg.run.history import ONLY_WAITING, Frontier, Recorded
from dbos_pg.run.invoke import Invoke
from dbos_pg.run.numbering import DurableCall, in_task
from dbos_pg.run.released_replay import LOST_ORDER
from dbos_pg.run.run import Run
from dbos_pg.run.scheduler.tasks import CallTask, Lane
from dbos_pg.run.turns import Turns


class AsyncRun(Run):
    is_async = True
    # A clock reading with no position tells it from a record of format 1.
    unheard_record: ClassVar[Item] = {"clock_ms": 0}
    _turns: Turns
    _has_begun = False

    def spawn(self, body: Operation[None], on_done: Callable[[], None]) -> None:
        """Call it from a callback of the loop."""
        self._turns, self._has_begun = Turns(self, body, on_done), True
        self._turns.advance()

    def skip_time(self, seconds: float) -> None:
        """For the test clock."""

        def skip() -> None:
            self._turns.scheduler.timers.skip(seconds)
            self._turns.alarm.ring()

        self._on_loop(skip)

    # The body's side

    def enter_body(self) -> None:
        self._turns.unloading.has_heard_outside = False
        self.check()

    def leave_body(self) -> Operation[None]:
        turns = self._turns
        if tasks := turns.tasks_cleaning_up:
            yield Invoke(asyncio.wait, (tasks,), {})
        if turns.replay is not None:
            # Another task may have been given the results of one that is no longer spawned.
            for missed in self.history.records.values():
                if missed.task is not None:
                    self.park(
                        f"step {missed.step_id} was recorded as {missed.name!r}"
                        f"{in_task(missed.task)}, but the body ends without it",
                        cause="diverged",
                    )
        elif turns.executions.settling:
            turns.leaving = Promise()
            yield turns.leaving

    @property
    def is_in_body(self) -> bool:
        return self._has_begun and self._turns.scheduler.is_in_turn

    @property
    def lane(self) -> Lane:
        released = self._turns.released
        # In format 1 only the body's task made calls, even where a decorator now spawns one.
        if released is not None and self.numbering.next_step_id <= released.last_id:
            return self.numbering.main
        return self._turns.scheduler.lane

    @property
    def is_replaying(self) -> bool:
        replay = self._turns.replay
        return super().is_replaying or (replay is not None and replay.has_more)

    @property
    def has_passed_here(self) -> bool:
        replay = self._turns.replay
        return super().has_passed_here or (replay is not None and replay.has_waited_here)

    def outcome(self, call: DurableCall, operation: Operation[Recorded]) -> Operation[Recorded]:
        self.check_builder(call.name)
        recorded: Recorded = yield self._turns.execution_of(call, operation)
        return recorded

    def start(
        self, call: DurableCall, operation: Operation[Recorded], can_await: bool
    ) -> Callable[[], Operation[Recorded]]:
        if not can_await:
            operation = just(Invoke(self._on_step_thread, (operation,), {}))
        execution = self._turns.execution_of(call, operation)

        def wait() -> Operation[Recorded]:
            if execution.cancelled():
                self.check()
                raise cancel_error(self.workflow_id)
            # A caller who stops waiting for the result does not stop the step.
            recorded: Recorded = yield Invoke(asyncio.shield, (execution,), {})
            return recorded

        return wait

    async def _on_step_thread(self, operation: Operation[Recorded]) -> Any:
        """Not on the loop's few threads: a wait for a connection there could starve its holder."""
        context, is_wanted = contextvars.copy_context(), True
        try:
            return await self.host.step_threads.promise(
                lambda: is_wanted and context.run(drive, operation)
            ).perform_async()
        finally:
            is_wanted = False

    def calls_in_flight(self) -> list[DurableCall]:
        calls = [*self.started, *(each.call for each in self._turns.executions.awaited.values())]
        for task in sorted(self._turns.scheduler.tasks.all, key=hash):
            made = task.get_coro()
            if isinstance(task, CallTask) and not (made.has_started or task.cancelling()):
                calls += made.calls
        return [each for each in calls if each.name not in ONLY_WAITING]

    def note_received(self, step_id: int) -> None:
        running = self._turns.scheduler.tasks.running
        task = None if running is None else running.task
        if isinstance(task, CallTask) and not task.is_watched:
            task.on_look = partial(super().note_received, step_id)
        else:
            super().note_received(step_id)

    def request_cancel(self) -> None:
        super().request_cancel()
        self._on_loop(lambda: self._turns.alarm.ring())

    def stop_body(self) -> NoReturn:
        if self.is_in_body and (running := self._turns.scheduler.tasks.running) is not None:
            running.knows_of_end = True
        super().stop_body()

    def raising(self, call: DurableCall, step_id: int, error: Exception) -> Exception:
        running = self._turns.scheduler.tasks.running
        task = None if running is None else running.task
        if not isinstance(task, CallTask) or task.is_watched:
            return super().raising(call, step_id, error)
        # Nobody awaits its task yet, so the body's next calls are no answer to this error.
        self.failures = self.failures or Failures()
        self.failures.note_unmet(step_id)
        task.on_look = partial(super().raising, call, step_id, error)
        return error

    def _lane_for_call(self, name: str) -> Lane:
        lane, actual = self.lane, self._turns.scheduler.lane
        if actual.is_unordered:
            raise InvalidArgument(
                f"{name} was called by a coroutine that as_completed took from a generator or a "
                "set, so a replay would start them in another order: give as_completed a list"
            )
        if lane is not actual and self.history.has_lost_order:
            self.park(LOST_ORDER)
        return lane

    def _failure_here(self, step_id: int, lane: Lane) -> Failure:
        return Failure(self.numbering.next_step_id, self._turns.log.position, step_id, lane)

    def _still_holds(self, frontier: Frontier) -> bool:
        after = frontier.after_position
        return after is None or any(r.position == after for r in self.history.records.values())

    def _heard_at(self) -> int:
        return self._turns.log.heard_at

    # The side of the calls that are being carried out

    def take_position(self, call: DurableCall, item: Item) -> Operation[None]:
        self.check_wanted(call)
        execution = self._turns.executions.running[call]
        if execution.entry is None:
            if call.race is not None:
                yield Invoke(call.race.turn.acquire, (), {})
            execution.entry = self._turns.log.take(execution)
        item["position"], item["clock_ms"] = execution.entry.position, execution.entry.clock_ms

    def give_up_position(self, call: DurableCall) -> None:
        execution = self._turns.executions.running[call]
        if (entry := execution.entry) is not None:
            execution.entry = None
            entry.give_up()
            if call.race is not None:
                call.race.turn.release()
            self._turns.alarm.ring()

    def check_wanted(self, call: DurableCall) -> None:
        execution = self._turns.executions.running[call]
        if execution.entry is None and execution.cancelled() and not call.goes_first:
            raise asyncio.CancelledError

    # Suspension and the end

    @property
    def replay_cost(self) -> int:
        fired = self._turns.log.timers_fired if self._has_begun else 0
        return self.numbering.next_step_id + fired

    @property
    def is_at_rest(self) -> bool:
        return self._has_begun and self._turns.is_at_rest

    def seconds_to_timer(self) -> float | None:
        if not self._has_begun or not self._turns.scheduler.timers.count:
            return None
        # Only the loop may touch the timers, and `unload` looks again there.
        is_on_loop = self._turns.scheduler.is_on_loop
        return self._turns.unloading.seconds_to_timer() if is_on_loop else float("inf")

    def unload(self) -> None:
        self._on_loop(lambda: self._turns.unloading.unload(self))

    def _on_end(self) -> None:
        if self._has_begun and not self.is_in_body:
            self._turns.alarm.ring()

    def _on_loop(self, callback: Callable[[], None]) -> None:
        if self._has_begun:
            call_on_loop(self._turns.scheduler.router.loop, callback)

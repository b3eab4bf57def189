"""A run of a `def` body. It hears outcomes in the order that it asks, so it needs no log."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from dbos_pg.core.loops import call_on_loop, keep_running
from dbos_pg.core.operations import Operation, drive, drive_async, just
from dbos_pg.core.promise import Promise
from dbos_pg.payloads import PORTABLE
from dbos_pg.run.cancel_request import Interrupted, cancel_error
from dbos_pg.run.history import CANCEL_REQUESTED, Frontier, Recorded, to_recorded
from dbos_pg.run.invoke import Invoke
from dbos_pg.run.numbering import DurableCall
from dbos_pg.run.run import Run
from dbos_pg.run.suspension import Wait


class SyncRun(Run):
    is_async = False
    _thread_id: int | None = None
    _last_heard: Recorded | None = None
    _latest_at = 0
    # The call that the body is blocked in.
    _current: DurableCall | None = None
    # Where it last heard of a cancel.
    _cancel_step_id = -1
    # Started steps that have no record, and must not run until the history is used up.
    _held: tuple[Callable[[], None], ...] = ()

    def enter_body(self) -> None:
        self._thread_id = threading.get_ident()
        self.check()

    def leave_body(self) -> Operation[None]:
        yield from ()

    @property
    def is_in_body(self) -> bool:
        return threading.get_ident() == self._thread_id

    def outcome(self, call: DurableCall, operation: Operation[Recorded]) -> Operation[Recorded]:
        self.check()
        recorded = call.recorded
        if call.step_id in self.history.interrupted:
            recorded = None
        elif recorded is None or recorded.is_ahead:
            self._leave_history(call)
            if self.suspension.is_draining:
                yield from self.suspension.pause_if_draining()
            recorded = None
            if not self._is_stopped_by_cancel(call):
                self._current, self.cancel_request.is_recovering = call, False
                if self.host.formats.context_vars:
                    # A replay skips the call, so what it sets must not reach the body.
                    operation = just(Invoke(contextvars.copy_context().run, (drive, operation), {}))
                try:
                    recorded = yield from operation
                except Interrupted:
                    pass
                finally:
                    self._current = None
        if recorded is None:
            # The record names the call, since a sleep's own does not show that it was cut short.
            recorded = yield from self._hear_cancel(interrupted_step_id=call.step_id)
        return self._hear(recorded)

    def start(
        self, call: DurableCall, operation: Operation[Recorded], can_await: bool
    ) -> Callable[[], Operation[Recorded]]:
        is_new = call.recorded is None and not call.failures and not self.is_replaying
        if call.step_id in self.history.interrupted or (
            is_new and self._is_stopped_by_cancel(call)
        ):
            drive(self._hear_cancel(interrupted_step_id=call.step_id))
        done: Promise[Recorded] = Promise()
        if call.recorded is not None:
            done.resolve(call.recorded)
        else:
            work = self._beside_body(call, operation, done)
            self._held += (partial(self._launch, work, contextvars.copy_context(), can_await),)
        self._launch_held()
        return partial(self._outcome_of_started, call, done)

    def request_cancel(self) -> None:
        super().request_cancel()
        self.suspension.look_again()
        for attempt in list(self.attempts):
            if attempt.yields_to_cancel and self._is_interrupted(attempt.call):
                attempt.abandon()

    def check_wait(self, wait: Wait) -> None:
        super().check_wait(wait)
        # The back-off of a started step, which must not try again once the body has cleaned up.
        request, call = self.cancel_request, wait.call
        is_stoppable = wait.timer_kind == "retry" and request.cuts_short(wait)
        if is_stoppable and call and (request.is_pending or call.step_id < self._cancel_step_id):
            raise Interrupted

    def check_interrupted(self, call: DurableCall | None) -> None:
        if self._is_interrupted(call):
            self.check()
            raise Interrupted

    def unload(self) -> None:
        with self.suspension.lock:
            if (waits := self.suspension.idle_waits()) is not None:
                heard = self._last_heard and self._last_heard.step_id
                frontier = {"position": 0, "after_position": heard, "clock_ms": 0, "timers": 0}
                self.suspend(waits, [], frontier)

    def _still_holds(self, frontier: Frontier) -> bool:
        # Here a record's step id is its position.
        return frontier.after_position is None or frontier.after_position in self.history.records

    def _heard_at(self) -> int:
        return self._latest_at

    def _hear(self, recorded: Recorded) -> Recorded:
        self._last_heard = recorded
        self._latest_at = max(self._latest_at, recorded.completed_at or 0)
        if self._held:
            self._launch_held()
        return recorded

    def _is_interrupted(self, call: DurableCall | None) -> bool:
        return call is not None and call is self._current and self.cancel_request.is_pending

    def _is_stopped_by_cancel(self, call: DurableCall) -> bool:
        request = self.cancel_request
        return request.is_pending and not request.spares(call) and not self.host.only_replays

    def _hear_cancel(self, **fields: int) -> Operation[NoReturn]:
        marker = self.number(CANCEL_REQUESTED)
        self._cancel_step_id = marker.step_id
        if marker.recorded is None:
            self._leave_history(marker)
        self._hear(marker.recorded or (yield from self.record_cancel(marker, **fields)))
        raise cancel_error(self.workflow_id)

    def _leave_history(self, call: DurableCall) -> None:
        """The body cannot go on without new work, which is only right past its last record."""
        if self.history.records:
            missed = self.history.records[min(self.history.records)]
            self.park(
                f"step {missed.step_id} was recorded as {missed.name!r}, but the body now first "
                f"waits for step {call.step_id} ({call.name!r}), which has no record",
                cause="diverged",
            )
        if self.host.only_replays:
            self.end(None)
            self.stop_body()
        if self._held:
            self._launch_held(is_needed=True)

    def _launch_held(self, *, is_needed: bool = False) -> None:
        if (is_needed or not self.is_replaying) and not self.host.only_replays:
            held, self._held = self._held, ()
            for launch in held:
                launch()

    def _launch(self, work: Operation[None], context: contextvars.Context, can_await: bool) -> None:
        def spawn() -> None:
            keep_running(asyncio.create_task(drive_async(work), context=context))

        self.suspension.count_work(1)
        if can_await:
            call_on_loop(self.host.event_loop(), spawn)
        else:
            self.host.step_threads.submit(partial(context.run, drive, work))

    def _beside_body(
        self, call: DurableCall, operation: Operation[Recorded], done: Promise[Recorded]
    ) -> Operation[None]:
        try:
            yield from self.suspension.pause_if_draining()
            try:
                done.resolve((yield from operation))
            except Interrupted:
                done.resolve((yield from self._record_as_cancelled(call)))
        except GeneratorExit:
            raise
        except BaseException as error:
            self.crash(error)
        self.suspension.count_work(-1)
        self.suspension.review()

    def _record_as_cancelled(self, call: DurableCall) -> Operation[Recorded]:
        error = self.host.formats.get(PORTABLE).dump_error(cancel_error(self.workflow_id))
        item = call.item(act="record", kind=call.kind, error=error, serialization=PORTABLE)
        _, detail = yield from self.unrefused(self.record(call, "perform_steps", item))
        return to_recorded(detail)

    def _outcome_of_started(
        self, call: DurableCall, done: Promise[Recorded]
    ) -> Operation[Recorded]:
        while not done.is_settled:
            self._leave_history(call)
            self.cancel_request.is_recovering = False
            woken: Promise[None] = Promise()
            done.on_settled(partial(woken.resolve, None))
            yield from self.suspension.wait(Wait(None, woken))
        recorded = self._hear(done.value)
        is_cancelled = (recorded.error or "").startswith('{"name":"CancelRequested"')
        if is_cancelled and self.cancel_request.is_open and self._cancel_step_id < call.step_id:
            yield from self._hear_cancel()
        return recorded

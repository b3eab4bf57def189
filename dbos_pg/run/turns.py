"""The loop that runs an async body: hand it one entry of the log, run it until it rests, repeat.

The entries come from the history until that is used up. Only then do new calls start.
"""

import asyncio
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from dbos_pg.core.loops import call_on_loop
from dbos_pg.core.operations import Operation, drive, drive_async
from dbos_pg.core.promise import Promise
from dbos_pg.db.writes import Item
from dbos_pg.run.async_cancellation import Interruption
from dbos_pg.run.clean_up_code import is_cleaning_up
from dbos_pg.run.executions import Execution, Executions
from dbos_pg.run.failures import Failure, Failures
from dbos_pg.run.history import Recorded
from dbos_pg.run.log import Log
from dbos_pg.run.numbering import Diverged, DurableCall
from dbos_pg.run.ownership import RunEnded
from dbos_pg.run.released_replay import ReleasedReplay
from dbos_pg.run.replay import Replay, ReplayAgain, Script
from dbos_pg.run.run import Run
from dbos_pg.run.scheduler.alarm import Alarm
from dbos_pg.run.scheduler.scheduler import Scheduler
from dbos_pg.run.scheduler.tasks import BodyTask, Lane
from dbos_pg.run.scheduler.timers import Timer
from dbos_pg.run.scheduler.unwinding import Unwinding
from dbos_pg.run.unloading import Unloading

# Then other work on the host loop gets a chance.
TURNS_AT_ONCE = 200


class Turns:
    replay: Replay | None = None
    released: ReleasedReplay | None = None
    # Set once the body has returned, if cancelled calls have yet to settle.
    leaving: Promise[None] | None = None
    _unwinding: Unwinding | None = None
    _is_advancing = _is_cut_short = False

    def __init__(self, run: Run, body: Operation[None], on_done: Callable[[], None]) -> None:
        self._run = run
        self._on_done: Callable[[], None] | None = on_done
        history, numbering, loop = run.history, run.numbering, asyncio.get_running_loop()
        script = Script.of(history, run.frontier)
        seed = int(history.seed[:8], 16)
        self.scheduler = Scheduler(loop, self, run.definition.package, seed, script.resumes_at_ms)
        self.alarm = Alarm(self.scheduler.router, self.advance)
        self.log = Log(self.scheduler.timers, numbering, script.next_position)
        self.executions = Executions(run, self.scheduler.router, self._on_call_ended)
        self.unloading = Unloading(self.scheduler, self.log)
        self._has_format = history.format > 1
        if not history.is_empty or run.host.only_replays:
            self.replay = Replay(run, script, self.scheduler, self.log, self.executions)
            if ReleasedReplay.is_needed_for(history):
                self.released = ReleasedReplay(history, numbering, self.scheduler, self.log)
        self._is_advancing = True
        self._task = self.scheduler.start(drive_async(body), numbering.main)

    @cached_property
    def _interruption(self) -> Interruption:
        return Interruption(self._run, self.scheduler, self.log, self.executions, self._task)

    @property
    def tasks_cleaning_up(self) -> list[BodyTask]:
        return self._interruption.unfinished_tasks if self._run.cancel_request.was_raised else []

    @property
    def is_at_rest(self) -> bool:
        is_busy = self.log.line or self.executions.held or self.scheduler.ready.handles
        return not is_busy and self.replay is None and self.leaving is None

    def execution_of(self, call: DurableCall, operation: Operation[Recorded]) -> Execution:
        recorded, released = call.recorded, self.released
        has_outcome = recorded is not None and (
            recorded.position is not None or bool(released and released.has_outcome(call, recorded))
        )
        if not has_outcome:
            call.recorded = None
        execution = self.executions.add(call, None if has_outcome else operation)
        if released is not None:
            released.note_awaited(execution, has_outcome)
        return execution

    def advance(self) -> None:
        """Call it from a callback of the loop, and not from a task."""
        if self._on_done is None:
            return
        self._is_advancing = True
        again_in: float | None = 0
        try:
            again_in = self._take_turns()
        except RunEnded:
            pass
        except Exception as error:
            self._run.crash(error)
        finally:
            self._is_advancing = False
            if again_in is not None:
                self.alarm.ring_within(again_in)

    def _take_turns(self) -> float | None:
        """Gives the seconds after which to go on, even if nothing else happens."""
        run, scheduler, ready = self._run, self.scheduler, self.scheduler.ready.handles
        for _ in range(TURNS_AT_ONCE):
            if ready and (not self._is_cut_short or run.has_ended):
                scheduler.run_turn()
            if run.has_ended or self._task.done():
                return self._unwind()
            self._is_cut_short = self.log.is_spinning = bool(ready)
            if not self._hear_next():
                return self._rest() if self.replay is None else self._wait_in_replay(self.replay)
            self._is_cut_short = False
        if self.replay is None:
            self._start_calls()
        return 0

    def _hear_next(self) -> bool:
        if self.released is not None and self.released.hear_next(self._run):
            return True
        if (replay := self.replay) is not None:
            if replay.hear_next(self):
                return True
            if not replay.is_over:
                return False
            self._leave_history(replay)
        if self.leaving is not None:
            return False
        if self.scheduler.timers.count and self.unloading.seconds_to_timer() == 0:
            self.log.take_for_timers()
        return self.log.hear_next(self)

    def _wait_in_replay(self, replay: Replay) -> float | None:
        if self._is_cut_short:
            return self._spin_on()
        try:
            return replay.wait_for_body()
        except ReplayAgain:
            self._run.hand_over()
        except Diverged as difference:
            # Format 1 let unrecorded calls run at once, and some of its histories need that.
            if not (self.released and self.released.has_uncalled and not replay.has_entries):
                self._run.park(str(difference), cause="diverged")
            self._leave_history(replay)
        return 0

    def _leave_history(self, replay: Replay) -> None:
        self.replay = None
        replay.finish()

    def _rest(self) -> float | None:
        again_in = self._start_calls()
        if self._holds_calls():
            self._interruption.begin_if_quiet()
        if self.leaving is not None and not self.executions.settling:
            self.leaving.resolve(None)
        if self._is_cut_short:
            return None if self.log.is_next_due() and not self.leaving else self._spin_on()
        self._run.suspension.review()
        if self.scheduler.ready.handles:
            return 0
        if not self.scheduler.timers.count or self.leaving or self.log.timers_entry:
            return again_in
        unloading = self.unloading
        later = again_in, unloading.seconds_to_timer(), unloading.store_if_quiet(self._run, self)
        return min((each for each in later if each is not None), default=None)

    def _spin_on(self) -> float:
        """A turn that ends with nothing to hear moves the clock, so that a replay counts them."""
        self.scheduler.timers.advance(self.scheduler.timers.clock_ms + 1)
        self.log.end_poll()
        self._is_cut_short = False
        return 0

    def _start_calls(self) -> float | None:
        executions = self.executions
        if not executions.held:
            return None
        if not self._has_format and (
            len(executions.awaited) > 1 or any(each.call.lane.path for each in executions.held)
        ):
            # Workers of format 1 must be kept off before the body can hear anything out of order.
            self._has_format, entry = True, self.log.take(None)
            self.send_act({"act": "require_format"}, lambda _: entry.give_up())
        only = self._interruption.spared() if self._holds_calls() else None
        return executions.start_held(only_undoing=self.leaving is not None, only=only)

    def _holds_calls(self) -> bool:
        return self._run.cancel_request.is_known and self._interruption.holds_calls

    def _unwind(self) -> float | None:
        run = self._run
        if self._task.done():
            self._close()
            return None
        if self._unwinding is None:
            # A step may be using what the body holds, so it gets to end first.
            if run.attempts and not run.is_abandoned:
                return 0 if self.scheduler.ready.handles else None
            self._unwinding = Unwinding(self.scheduler)
        return self._unwinding.help()

    def _close(self) -> None:
        run, on_done = self._run, self._on_done
        assert on_done is not None
        if not run.has_ended:
            run.crash(asyncio.CancelledError("its task was cancelled before it began"))
        # Tasks that outlive a body's outcome go on, as they would anywhere. A replay has its own.
        if self._unwinding is None and self.scheduler.tasks.all and not run.has_outcome:
            Unwinding(self.scheduler)
        self.executions.close()
        self.alarm.close()
        self.scheduler.release()
        self._on_done = self.replay = self.released = None
        if not self.executions.running and not self.scheduler.tasks.all:
            # Nothing can call back, so the run need not wait for the cycle collector.
            self.executions.let_go()
            del self._run, self._task
        on_done()

    # What the scheduler, the log and the calls report

    def on_outside_wake(self) -> None:
        if not self._is_advancing:
            self.unloading.has_heard_outside = True
            self.scheduler.timers.discount_lag()
            self.log.end_poll()
            self.alarm.ring()

    def on_spawn(self, lane: Lane) -> None:
        lane.is_for_clean_up = (lane.parent or lane).is_for_clean_up or is_cleaning_up()
        if (failures := self._run.failures) is not None:
            lane.reacts_to = failures.answered_in(lane, sys.exception())

    def on_timer(self, timer: Timer) -> None:
        if not timer.is_sleep:
            run = self._run
            run.failures = run.failures or Failures()
            run.failures.last_timeout = Failure(
                run.numbering.next_step_id, self.log.position, None, timer.lane
            )

    def expect_cancel(self, recorded: Recorded) -> None:
        self._interruption.expect(recorded)

    def send_act(self, item: Item, on_done: Callable[[Any], None]) -> None:
        run = self._run
        write = run.own("perform_steps", item)

        def on_answer() -> None:
            # The write is settled, so this does not block.
            with suppress(RunEnded):
                on_done(drive(run.unrefused(run.answer(write)))[1])
            self.advance()

        write.on_settled(partial(call_on_loop, self.scheduler.router.loop, on_answer))
        run.host.writer.submit(write)

    def _on_call_ended(self, is_alone: bool) -> None:
        if is_alone:
            self.advance()
        else:
            self.alarm.ring()

"""Gives an async body the entries of its log again. No new call starts until they are used up."""

import time
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from dbos_pg.run.executions import Executions
from dbos_pg.run.history import CANCEL_REQUESTED, SLEEP, Frontier, History, Mark, Recorded
from dbos_pg.run.log import Log, LogOwner
from dbos_pg.run.numbering import Diverged, in_task
from dbos_pg.run.run import Run
from dbos_pg.run.scheduler.blocking import Blocked
from dbos_pg.run.scheduler.scheduler import Scheduler
from dbos_pg.run.scheduler.tasks import Lane
from dbos_pg.run.scheduler.timers import Timer

# How long a replay waits for a body that may only be polling, and for a lock to be released.
PATIENCE_SECONDS = 60
LOCK_SECONDS = 0.2
# Replays that stopped at a lock, by workflow. A module's lock is known as such the second time.
_stops_at_locks: dict[str, int] = {}
MOST_STOPS_AT_LOCKS = 3


class ReplayAgain(Exception):
    """The body waits for a lock. Another replay will show whether that is its own or a module's."""


class Script(NamedTuple):
    """What a history holds for an async body."""

    entries: list[Recorded | Mark]
    # None unless it is later than every entry.
    frontier: Frontier | None
    next_position: int
    # Time counts while a workflow is suspended. After a crash, nobody knows when a timer began.
    resumes_at_ms: int

    @classmethod
    def of(cls, history: History, frontier: Frontier | None) -> "Script":
        if history.is_empty:
            return cls([], None, 1, 0)
        records = {each.position: each for each in history.records.values() if each.position}
        # An official client's rewind deletes records, and leaves the marks that followed them.
        restarted_at = history.restarts[-1].position if history.restarts else 0
        marks = [
            each
            for each in history.marks
            if each.position <= restarted_at
            or each.after_position is None
            or each.after_position in records
        ]
        entries: list[Recorded | Mark] = [*records.values(), *marks]
        entries.sort(key=lambda each: each.position or 0)
        last = max((0, *records, *(each.position for each in history.marks)))
        next_position = max(last, history.frontier.position if history.frontier else 0) + 1
        if frontier is None or frontier.position < last or _is_passed(frontier, history):
            return cls(entries, None, next_position, 0)
        resumes_at_ms = frontier.clock_ms + history.now - frontier.completed_at
        return cls(entries, frontier, next_position, resumes_at_ms)


def _is_passed(frontier: Frontier, history: History) -> bool:
    """A worker of format 1 may have recorded more since, with no positions."""
    unplaced = (r for r in history.records.values() if r.clock_ms is None and r.name != SLEEP)
    return any((each.completed_at or 0) > frontier.completed_at for each in unplaced)


class Replay:
    def __init__(
        self, run: Run, script: Script, scheduler: Scheduler, log: Log, executions: Executions
    ) -> None:
        self._run, self._numbering = run, run.numbering
        self._entries, self.frontier = deque(script.entries), script.frontier
        self._resumes_at_ms = script.resumes_at_ms
        self._log, self._executions = log, executions
        self._tasks, self._timers = scheduler.tasks, scheduler.timers
        heard = (each.position for each in reversed(script.entries) if each.kind != "restart")
        self._last_position = next(heard, None) or 0
        self._stuck_since: float | None = None
        self._first_fresh_timer = 0

    @property
    def has_more(self) -> bool:
        """True if an earlier run got further than the body has."""
        entries = self._entries
        is_ahead = bool(entries) and (entries[0].position or 0) <= self._last_position
        return is_ahead or self.frontier is not None

    @property
    def has_waited_here(self) -> bool:
        """True if an earlier run, with no more calls than the body has made, went on to wait."""
        calls_made, position = self._numbering.next_step_id, self._log.position
        return self.frontier is not None or any(
            each.kind == "timers" and each.position > position and each.next_step_id <= calls_made
            for each in self._entries
            if isinstance(each, Mark)
        )

    @property
    def has_entries(self) -> bool:
        return bool(self._entries)

    @property
    def is_over(self) -> bool:
        # Nothing outside was in flight at a frontier, so the timers that it counts come later.
        is_early = self.frontier and self.frontier.timers and self._tasks.blocked(Blocked.OUTSIDE)
        return not self._entries and not self._numbering.uncalled and not is_early

    def hear_next(self, owner: LogOwner) -> bool:
        entries, executions, log = self._entries, self._executions, self._log
        while entries:
            entry = entries[0]
            is_unheard = isinstance(entry, Recorded) and entry.step_id in executions.cancelled
            if log.is_spinning and not is_unheard and (entry.clock_ms or 0) > self._timers.clock_ms:
                return False
            if isinstance(entry, Recorded) and entry.name == CANCEL_REQUESTED:
                owner.expect_cancel(entry)
            if isinstance(entry, Mark):
                if (has_fired := self._hear_mark(entry, owner)) is not None:
                    return has_fired
            elif (execution := executions.awaited.get(entry.step_id)) and execution.call.recorded:
                entries.popleft()
                log.hear(execution, entry, entry.position, entry.clock_ms or 0)
                self._note_progress()
                return True
            elif entry.step_id in executions.cancelled:
                executions.undo(executions.cancelled.pop(entry.step_id))
            elif entry.step_id not in self._numbering.disregarded:
                return False
            entries.popleft()
        return False

    def finish(self) -> None:
        run = self._run
        _stops_at_locks.pop(run.workflow_id, None)
        # A poll of something unrecorded looks the same when it ends, so this is not certain.
        if self.frontier is not None and self.frontier.timers > self._timers.count:
            run.doubt("it was waiting for a timer that the body no longer sets")
        if self._needs_an_outcome() and (cut_off := self._numbering.take_missed_cut_off()):
            run.doubt(f"{cut_off}, but the body no longer gets there")
        if run.host.only_replays:
            run.end(None)
            run.stop_body()
        self._timers.resume_at(self._resumes_at_ms)

    def _needs_an_outcome(self) -> bool:
        """True if only something that no earlier run has heard can take the body further."""
        ways = Blocked.OUTSIDE, Blocked.LOCK
        may_go_on = self._log.is_spinning or self._numbering.uncalled
        return not may_go_on and not any(map(self._tasks.blocked, ways))

    def _note_progress(self) -> None:
        self._stuck_since, self._first_fresh_timer = None, self._timers.count_set

    def wait_for_body(self) -> float:
        """The body has not got to the next entry, and nothing is ready. It may yet, by a way that
        is not in the log: gives the seconds until a timer may help it there, or else raises."""
        now = time.monotonic()
        self._stuck_since = self._stuck_since or now
        give_up_at = self._stuck_since + PATIENCE_SECONDS
        is_outside = bool(self._tasks.blocked(Blocked.OUTSIDE))
        due, timer = min(self._timers_in_real_time(), default=(float("inf"), None))
        if timer is not None and due <= now:
            if due == timer.due:
                self._timers.advance(timer.at_ms)
            self._timers.fire(timer)
            return 0
        if is_outside or due <= give_up_at:
            return min(due - now, give_up_at - now if now < give_up_at else PATIENCE_SECONDS)
        if self._tasks.blocked(Blocked.LOCK) and not self._run.host.only_replays:
            if now < self._stuck_since + LOCK_SECONDS:
                return self._stuck_since + LOCK_SECONDS - now
            workflow_id = self._run.workflow_id
            if (stops := _stops_at_locks.pop(workflow_id, 0) + 1) < MOST_STOPS_AT_LOCKS:
                _stops_at_locks[workflow_id] = stops
                raise ReplayAgain
        raise Diverged(self._describe_difference())

    def _describe_difference(self) -> str:
        missed, what = self._missed(), "a timer fired"
        if isinstance(missed, Recorded):
            what = f"step {missed.step_id} was recorded as {missed.name!r}{in_task(missed.task)}"
        new = [each.call for each in self._executions.held]
        instead = f", and waits for step {new[0].step_id} ({new[0].name!r})" if new else ""
        return f"{what}, but the body no longer gets there{instead}"

    def _missed(self) -> Recorded | Mark:
        return self._entries[0] if self._entries else self._numbering.first_uncalled()

    def _hear_mark(self, mark: Mark, owner: LogOwner) -> bool | None:
        """Whether a timer fired, or None once the mark is spent."""
        timers, calls_made = self._timers, self._numbering.next_step_id
        if mark.kind == "restart":
            timers.start_afresh()
            return None
        # Timers that fire together may each make calls.
        is_firing = self._log.position == mark.position and timers.clock_ms >= mark.until_ms
        if calls_made > mark.next_step_id and not is_firing:
            # It was for a poll of something outside, which has ended sooner this time.
            timers.advance(max(mark.clock_ms, mark.until_ms))
            timers.start_afresh(self._first_fresh_timer)
            return None
        if calls_made < mark.next_step_id or self._is_too_soon_for(mark):
            return False
        if not self._log.fire_next(mark, owner):
            return None
        self._note_progress()
        following = timers.first()
        if timers.clock_ms >= mark.until_ms and not (
            following and following.at_ms <= mark.until_ms
        ):
            self._entries.popleft()
        return True

    def _is_too_soon_for(self, mark: Mark) -> bool:
        """While a task awaits something outside, its timer may not be the one that fired."""
        if not self._tasks.blocked(Blocked.OUTSIDE):
            return False
        if self._stuck_since and time.monotonic() >= self._stuck_since + PATIENCE_SECONDS:
            return False
        timer = self._timers.first()
        if timer is None or timer.at_ms > mark.until_ms:
            return self._log.position != mark.position
        return timer.lane in self._lanes_outside() and timer.due > time.monotonic()

    def _lanes_outside(self) -> set[Lane]:
        steppers = self._tasks.blocked(Blocked.OUTSIDE)
        return {lane for each in steppers for lane in each.lane.with_ancestors()}

    def _timers_in_real_time(self) -> Iterator[tuple[float, Timer]]:
        """Those around something outside, and the sleeps of a poll, each with when it is due."""
        outside = self._lanes_outside()
        needed = self._lane_needed() if self._entries or self._numbering.uncalled else None
        for timer in self._timers.pending():
            if timer.is_sleep and timer.lane is needed and not outside:
                # The log shows that it got past this sleep. The pauses double, lest a poll spin.
                set_at = timer.due - timer.delay_ms / 1000
                yield (
                    min(timer.due, 2 * set_at - min(self._stuck_since or 0, set_at) + 0.001),
                    timer,
                )
            elif timer.lane in outside or (
                timer.is_sleep and (timer.lane is needed or not outside)
            ):
                yield timer.due, timer

    def _lane_needed(self) -> Lane:
        """The task that made the missed call, or the one that is yet to spawn it."""
        path = getattr(self._missed(), "task", None) or ""
        lanes = {task.stepper.lane.path: task.stepper.lane for task in self._tasks.all}
        while path and path not in lanes:
            path = path.rpartition(".")[0]
        return lanes.get(path, self._numbering.main)

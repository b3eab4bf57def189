"""Replays the records of format 1, which have no positions and no timers.

Only the body's own task made calls, and each record has a time. So outcomes are heard in the order
of those times, and a timer fires where the records show that one must have.
"""

import heapq

from dbos_pg.run.executions import Execution
from dbos_pg.run.history import SLEEP, History, Recorded
from dbos_pg.run.log import Log
from dbos_pg.run.numbering import DurableCall, Numbering
from dbos_pg.run.run import Run
from dbos_pg.run.scheduler.blocking import Blocked
from dbos_pg.run.scheduler.scheduler import Scheduler

# A call that was noted as cancelled went ahead after all, unless a timer this short stopped it.
CANCELLING_MS = 5000
LOST_ORDER = (
    "it was forked by a client that drops the order of its steps, and its body runs calls side by "
    "side. Fork its source with dbos_pg's own fork_workflow instead"
)


class ReleasedReplay:
    def __init__(
        self, history: History, numbering: Numbering, scheduler: Scheduler, log: Log
    ) -> None:
        self._history, self._numbering, self._log = history, numbering, log
        self._tasks, self._timers = scheduler.tasks, scheduler.timers
        records = [each for each in history.records.values() if each.clock_ms is None]
        self.last_id = max((-1, *(each.step_id for each in records), *history.cancelled))
        # The record of a sleep is written first, and so does not say that it ended.
        self._outcomes = sorted((_time_of(r), r.step_id) for r in records if r.name != SLEEP)[::-1]
        self._sleeps = {each.step_id for each in records if each.name == SLEEP}
        self.last_time = self._outcomes[0][0] if self._outcomes else -1
        self._awaited: list[tuple[int, int, Execution]] = []
        self._cancelled: list[Execution] = []

    @staticmethod
    def is_needed_for(history: History) -> bool:
        return bool(history.cancelled) or any(r.clock_ms is None for r in history.records.values())

    @property
    def has_uncalled(self) -> bool:
        return self._first_uncalled_time() is not None

    def has_outcome(self, call: DurableCall, recorded: Recorded) -> bool:
        if recorded.name != SLEEP:
            return True
        return call.race is None and _time_of(recorded) <= self.last_time

    def note_awaited(self, execution: Execution, has_outcome: bool) -> None:
        call = execution.call
        if has_outcome and call.recorded is not None and call.recorded.position is None:
            heapq.heappush(self._awaited, (_time_of(call.recorded), call.step_id, execution))
        elif not has_outcome and call.step_id in self._history.cancelled:
            self._cancelled.append(execution)

    def hear_next(self, run: Run) -> bool:
        while self._awaited and self._awaited[0][2].done():
            heapq.heappop(self._awaited)
        recorded = self._awaited[0][2].call.recorded if self._awaited else None
        if self._fire_timer_before(recorded):
            return True
        if recorded is None:
            return False
        execution = heapq.heappop(self._awaited)[2]
        if self._history.has_lost_order and (
            len(execution.executions.awaited) > 1 or self._timers.count
        ):
            run.park(LOST_ORDER)
        self._log.hear(execution, recorded, None, 0)
        return True

    def _fire_timer_before(self, recorded: Recorded | None) -> bool:
        timer = self._timers.first()
        if timer is None or self._tasks.blocked(Blocked.OUTSIDE):
            return False
        uncalled_time = self._first_uncalled_time()
        if recorded is not None:
            # The body had got further than this before the record was written.
            took_ms = _time_of(recorded) - (recorded.started_at or 0)
            is_overtaken = uncalled_time is not None and uncalled_time < _time_of(recorded)
            has_fired = is_overtaken and timer.delay_ms <= took_ms + 1
        else:
            self._cancelled = [each for each in self._cancelled if not each.done()]
            has_fired = bool(self._cancelled) and timer.delay_ms <= CANCELLING_MS + 1
            self._sleeps &= self._numbering.uncalled
            # A sleep may be a poll's, which has to take its time.
            has_fired |= (uncalled_time is not None or bool(self._sleeps)) and not timer.is_sleep
        if has_fired:
            self._timers.advance(timer.at_ms)
            self._timers.fire(timer)
        return has_fired

    def _first_uncalled_time(self) -> int | None:
        while self._outcomes and self._outcomes[-1][1] not in self._numbering.uncalled:
            self._outcomes.pop()
        return self._outcomes[-1][0] if self._outcomes else None


def _time_of(recorded: Recorded) -> int:
    return recorded.completed_at or 0

"""Whether an async body that is at rest can be unloaded, and what then wakes it."""

import time

from dbos_pg.db.writes import Item
from dbos_pg.run.log import Log, LogOwner
from dbos_pg.run.run import Run
from dbos_pg.run.scheduler.blocking import Blocked
from dbos_pg.run.scheduler.scheduler import Scheduler

# A run that stays loaded stores its frontier after this long, lest a crash restart its timers.
QUIET_SECONDS = 5
# A replay would repeat what the body awaited outside, so a sleep this short is not worth one.
SHORT_SLEEP_SECONDS = 60


class Unloading:
    has_heard_outside = False
    # The log's next position at the last stored frontier, and now, and since when it has been so.
    _stored_position = _quiet_position = -1
    _quiet_since = 0.0

    def __init__(self, scheduler: Scheduler, log: Log) -> None:
        self._tasks, self._timers, self._log = scheduler.tasks, scheduler.timers, log

    def seconds_to_timer(self) -> float | None:
        if not self._timers.count:
            return None
        return 0 if self._log.timers_entry else max(self._timers.seconds_to_first() or 0, 0)

    def unload(self, run: Run) -> None:
        tasks, timers = self._tasks, self._timers
        if (waits := run.suspension.idle_waits()) is None:
            return
        is_draining, seconds = run.suspension.is_draining, self.seconds_to_timer()
        if tasks.blocked(Blocked.OUTSIDE):
            if is_draining and waits:
                run.hand_over()
            return
        is_locked = bool(tasks.blocked(Blocked.LOCK))
        if not waits:
            # Then nothing in the body could release the lock, so somebody else will.
            if is_locked and not tasks.blocked(Blocked.SLEEP):
                return
            if self.has_heard_outside and (seconds or 0) < SHORT_SLEEP_SECONDS and not is_draining:
                return
        wakes = {} if seconds is None else {"timer": seconds * 1000}
        if is_locked:
            # It may be a module's, so look again, each time after as long as it has waited.
            wakes["lock"] = max(timers.reading_ms() - timers.clock_ms, 1000)
        reasons = [
            {"step_id": run.numbering.next_step_id, "kind": kind, "wake_in_ms": int(ms) + 1}
            for kind, ms in wakes.items()
        ]
        run.suspend(waits, reasons, self._frontier(run))

    def store_if_quiet(self, run: Run, owner: LogOwner) -> float | None:
        """Gives the seconds after which to call this again."""
        position, now = self._log.next_position, time.monotonic()
        if self._log.line or position == self._stored_position:
            return None
        if position != self._quiet_position:
            self._quiet_position, self._quiet_since = position, now
        if now < self._quiet_since + QUIET_SECONDS:
            return self._quiet_since + QUIET_SECONDS - now
        if not self._tasks.blocked(Blocked.OUTSIDE):
            self._stored_position = position
            item = {"act": "store_frontier", "frontier": self._frontier(run)}
            owner.send_act(item, lambda _: None)
        return None

    def _frontier(self, run: Run) -> Item:
        timers, log = self._timers, self._log
        lag_ms = max((timer.lag_ms for timer in timers.pending()), default=0)
        return {
            "position": log.next_position - 1,
            "after_position": log.after_position,
            "clock_ms": timers.reading_ms() - lag_ms,
            "timers": timers.count,
            "calls": [wait.call.describe() for wait in run.suspension.waits() if wait.call],
        }

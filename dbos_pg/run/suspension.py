"""What a run's durable calls wait for, and when a run that only waits is unloaded."""

import threading
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, cast

from dbos_pg.core.operations import Operation
from dbos_pg.core.promise import Promise
from dbos_pg.core.timers import Timer
from dbos_pg.db.watcher import Condition
from dbos_pg.db.writes import Item
from dbos_pg.run.definition import Definition
from dbos_pg.run.host import Host
from dbos_pg.run.numbering import DurableCall

# A run stays loaded this long, and longer for each step: a replay takes some 20 µs a step.
LINGER_SECONDS = 0.5
LINGER_SECONDS_A_STEP = 0.002


class Wait(NamedTuple):
    """Ends at a time, or when any of its conditions holds. `promise` says when to look again."""

    # None if it is for another of the run's calls, or for the shutdown to end the run.
    call: DurableCall | None
    promise: Promise[Any]
    conditions: Sequence[Condition] = ()
    # The detail of SQL's `waiting` verdict, if the wait has a time limit.
    until: dict[str, int] | None = None
    awaits_all: bool = False
    timer_kind: str = "sleep"

    @property
    def seconds(self) -> float | None:
        return None if self.until is None else self.until["wake_in_ms"] / 1000

    def describe(self) -> list[Item]:
        if self.call is None:
            return []
        shared = {
            "step_id": self.call.step_id,
            "wake_at": self.until and self.until["wake_at"],
            "awaits_all": self.awaits_all,
        }
        reasons = [each._asdict() for each in self.conditions] or [{"kind": self.timer_kind}]
        return [shared | reason for reason in reasons]


class Suspendable(Protocol):
    """A run, as its suspension sees it."""

    host: Host
    definition: Definition
    has_ended: bool

    @property
    def replay_cost(self) -> int: ...

    @property
    def is_at_rest(self) -> bool:
        """True if the body has heard all that there is, and can do nothing more."""

    def seconds_to_timer(self) -> float | None: ...

    def check_wait(self, wait: Wait) -> None:
        """Raises if nobody wants what it waits for any more."""

    def check(self) -> None: ...

    def unload(self) -> None:
        """Suspend, unless there turns out to be more to do."""


class Suspension:
    def __init__(self, run: Suspendable, working: int) -> None:
        # Weak, so that a run is freed when it ends, and not by the cycle collector.
        self._weak_run = weakref.ref(run)
        self.lock = threading.RLock()
        # The calls that are under way and do not wait, and a sync body that is not blocked.
        self._working = working
        self._waits: dict[Promise[Any], Wait] = {}
        self._linger: Timer | None = None
        self._was_idle = False
        self.is_draining = False

    @property
    def _run(self) -> Suspendable:
        return cast(Suspendable, self._weak_run())

    def count_work(self, change: int) -> None:
        with self.lock:
            self._working += change

    def pause_if_draining(self) -> Operation[None]:
        self._run.check()
        # It waits rather than raises, so that steps beside it are still recorded.
        while self.is_draining:
            yield from self.wait(Wait(None, Promise()))

    def wait(self, wait: Wait) -> Operation[None]:
        if not wait.promise.is_settled:
            with self.lock:
                self._waits[wait.promise] = wait
                self._working -= 1
            try:
                self._run.check_wait(wait)
                self.review()
                self._run.check()
                yield wait.promise.within(wait.seconds)
            finally:
                with self.lock:
                    del self._waits[wait.promise]
                    self._working += 1
                self.review()
        self._run.check_wait(wait)

    def waits(self) -> list[Wait]:
        with self.lock:
            return list(self._waits.values())

    def idle_waits(self) -> list[Wait] | None:
        """None unless the run only waits. Hold the lock for as long as that must stay true."""
        waits = self.waits()
        is_over = any(wait.promise.is_settled for wait in waits)
        return waits if self._is_idle() and not is_over else None

    def look_again(self) -> None:
        for wait in self.waits() if self._waits else ():
            wait.promise.resolve(True)

    def drain(self) -> None:
        """Let steps that are running be recorded, and then hand the workflow over."""
        self.is_draining = True
        self.review()

    def review(self) -> None:
        """Call it whenever the run may have become idle, or stopped being so."""
        if self._working and not self._was_idle:
            return
        run = self._run
        slots = run.host.slots_for(run.definition)
        with self.lock:
            if self._linger is not None:
                self._linger.cancel()
            linger = LINGER_SECONDS + LINGER_SECONDS_A_STEP * run.replay_cost
            timer = run.seconds_to_timer()
            is_soon = timer is not None and timer <= linger and not self.is_draining
            is_idle = self._is_idle() and not is_soon
            was_idle, self._was_idle = self._was_idle, is_idle
            if not is_idle:
                if was_idle:
                    slots.forget_idler(run)
                return
            is_long = self.is_draining or all(
                not wait.conditions and (wait.seconds or 0) > linger
                for wait in self._waits.values()
                if wait.call is not None
            )
            self._linger = None if is_long else run.host.timers.after(linger, run.unload)
        if is_long:
            run.unload()
        else:
            slots.note_idler(run)

    def _is_idle(self) -> bool:
        run = self._run
        return (
            not self._working
            and not run.has_ended
            and run.is_at_rest
            and (bool(self._waits) or run.seconds_to_timer() is not None)
        )

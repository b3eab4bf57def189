"""Tells whoever waits in this process when to look again, with one poll for all of them."""

import json
import threading
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dbos_pg.core.promise import Promise
from dbos_pg.core.threads import Repeater
from dbos_pg.db.calls import Call, to_json
from dbos_pg.db.database import Database
from dbos_pg.db.listener import RESULTS, Listener
from dbos_pg.errors import DatabaseUnavailable, NotLaunched

FIRST_POLL_SECONDS = 0.02
# Asking for wake-ups costs a round trip, so the request outlasts the last watch by this long.
KEEP_WANTING_SECONDS = 5


class Condition(NamedTuple):
    kind: str
    id: str


class Watch(Promise[bool]):
    """Resolved when a condition may hold. Open it before looking, so that no hint is missed."""

    __slots__ = ("_watcher", "conditions")

    def __init__(self, watcher: "Watcher", conditions: Sequence[Condition]) -> None:
        super().__init__()
        self._watcher, self.conditions = watcher, conditions

    def __enter__(self) -> "Watch":
        self._watcher.add(self)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._watcher.remove(self)


class Watcher:
    def __init__(self, database: Database, listener: Listener) -> None:
        self._database, self._listener = database, listener
        self._watches: dict[Condition, set[Watch]] = {}
        self._lock = threading.Lock()
        self._pause = FIRST_POLL_SECONDS
        self._poll_at = self._rest_until = self._last_added_at = 0.0
        self._thread: Repeater | None = None
        self._is_closed = False

    def watch(self, *conditions: Condition) -> Watch:
        return Watch(self, conditions)

    def add(self, watch: Watch) -> None:
        with self._lock:
            if self._is_closed:
                watch.resolve(True)
                return
            for condition in watch.conditions:
                self._watches.setdefault(condition, set()).add(watch)
            if self._thread is None:
                self._thread = Repeater("watcher", self._poll)
                self._thread.start()
                self._listener.subscribe(RESULTS, self._hear_results)
            self._last_added_at = time.monotonic()
            self._listener.set_wanted(RESULTS, True)
            # A writer that was committing meanwhile did not know that anyone waits.
            self._poll_within(FIRST_POLL_SECONDS)

    def remove(self, watch: Watch) -> None:
        with self._lock:
            for condition in watch.conditions:
                others = self._watches.get(condition, set())
                others.discard(watch)
                if not others:
                    self._watches.pop(condition, None)

    def hint(self, conditions: Iterable[Condition]) -> None:
        with self._lock:
            woken = [watch for each in conditions for watch in self._watches.get(each, ())]
        for watch in woken:
            watch.resolve(True)

    def close(self) -> None:
        """Wakes everyone, to find the database closed."""
        with self._lock:
            self._is_closed = True
            conditions = list(self._watches)
        self.hint(conditions)
        if self._thread is not None:
            self._thread.stop(timeout=1)

    def _hear_results(self, payload: str) -> None:
        if payload:
            self.hint(Condition("result", each) for each in json.loads(payload))
        else:
            with self._lock:
                self._poll_within(0)

    def _poll_within(self, seconds: float) -> None:
        self._pause = FIRST_POLL_SECONDS
        if (soon := max(time.monotonic() + seconds, self._rest_until)) < self._poll_at:
            self._poll_at = soon
            if self._thread is not None:
                self._thread.poke()

    def _poll(self) -> float:
        started = time.monotonic()
        with self._lock:
            if started < self._poll_at:
                return self._poll_at - started
            conditions = list(self._watches)
            if not conditions and started > self._last_added_at + KEEP_WANTING_SECONDS:
                self._listener.set_wanted(RESULTS, False)
            self._pause = min(self._pause * 2, 0.1 if self._listener.is_deaf else 1)
            self._poll_at = started + self._pause
        if conditions:
            call = Call("check_conditions", conditions=to_json([c._asdict() for c in conditions]))
            try:
                self.hint(conditions[n - 1] for (n,) in self._database.call(call).perform())
            except (DatabaseUnavailable, NotLaunched):
                return 0.5
            # However many wait, polling takes a bounded share of the time.
            finished = time.monotonic()
            self._rest_until = finished + min(4 * (finished - started), 1)
        return 0

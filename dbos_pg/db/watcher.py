"""Tells whoever waits in this process when to look again, with one poll for all of them."""

import json
import threading
import time
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

from dbos_pg.core.promise import Promise
from dbos_pg.core.threads import Repeater
from dbos_pg.db.calls import Call, to_json
from dbos_pg.db.database import Database
from dbos_pg.db.listener import CONTROL, EVENTS, MESSAGES, REPLIES, RESULTS, STREAMS, Listener
from dbos_pg.errors import DatabaseUnavailable, NotLaunched

FIRST_POLL_SECONDS = 0.02
# Asking for wake-ups costs a round trip, so the request outlasts the last watch by this long.
KEEP_WANTING_SECONDS = 5


# The worker has subscribed to CONTROL already, and passes its hints on to the runs.
_CHANNELS = {
    "message": MESSAGES,
    "event": EVENTS,
    "stream": STREAMS,
    "reply": REPLIES,
    "retry": CONTROL,
}


class Condition(NamedTuple):
    """Something that may happen to the workflow `id`, as dbos.check_conditions takes it."""

    kind: str
    id: str
    key: str | None = None
    offset: int | None = None

    @property
    def notification(self) -> tuple[str, str]:
        """The channel and the payload that announce it."""
        if self.kind in _CHANNELS:
            return _CHANNELS[self.kind], f"{self.id}::{self.key}"
        return RESULTS, self.id


def check(conditions: Iterable[Condition]) -> Call:
    """Gives the numbers, from 1, of the conditions that hold."""
    return Call("check_conditions", conditions=to_json([each._asdict() for each in conditions]))


class Watch(Promise[bool]):
    """Resolved when a condition may hold. Open it before looking, so that no hint is missed."""

    __slots__ = ("_watcher", "conditions")

    def __init__(self, watcher: "Watcher", conditions: Sequence[Condition]) -> None:
        super().__init__()
        self._watcher, self.conditions = watcher, conditions

    def __enter__(self) -> "Watch":
        if self.conditions:
            self._watcher.add(self)
        return self

    def __exit__(self, *exc_info: object) -> None:
        if self.conditions:
            self._watcher.remove(self)


class Watcher:
    def __init__(self, database: Database, listener: Listener) -> None:
        self._database, self._listener = database, listener
        self._watches: dict[tuple[str, str], set[Watch]] = {}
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
                channel, payload = condition.notification
                self._watches.setdefault((channel, payload), set()).add(watch)
                self._listener.subscribe(channel, partial(self._hear, channel))
                if channel == RESULTS:
                    self._last_added_at = time.monotonic()
                    self._listener.set_wanted(RESULTS, True)
            if self._thread is None:
                self._thread = Repeater("watcher", self._poll)
                self._thread.start()
            # A writer that was committing meanwhile did not know that anyone waits.
            self._poll_within(FIRST_POLL_SECONDS)

    def remove(self, watch: Watch) -> None:
        with self._lock:
            for condition in watch.conditions:
                others = self._watches.get(condition.notification, set())
                others.discard(watch)
                if not others:
                    self._watches.pop(condition.notification, None)

    def hint(self, channel: str, payloads: Iterable[str]) -> None:
        with self._lock:
            woken = [watch for each in payloads for watch in self._watches.get((channel, each), ())]
        for watch in woken:
            watch.resolve(True)

    def close(self) -> None:
        """Wakes everyone, to find the database closed."""
        with self._lock:
            self._is_closed = True
            watches = self._all_watches()
        for watch in watches:
            watch.resolve(True)
        if self._thread is not None:
            self._thread.stop(timeout=1)

    def _all_watches(self) -> set[Watch]:
        return set().union(*self._watches.values())

    def _hear(self, channel: str, payload: str) -> None:
        if payload:
            self.hint(channel, json.loads(payload) if channel == RESULTS else [payload])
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
            watched = [(watch, each) for watch in self._all_watches() for each in watch.conditions]
            if started > self._last_added_at + KEEP_WANTING_SECONDS and all(
                channel != RESULTS for channel, _ in self._watches
            ):
                self._listener.set_wanted(RESULTS, False)
            self._pause = min(self._pause * 2, 0.1 if self._listener.is_deaf else 1)
            self._poll_at = started + self._pause
        if watched:
            try:
                for (number,) in self._database.call(check(c for _, c in watched)).perform():
                    watched[number - 1][0].resolve(True)
            except (DatabaseUnavailable, NotLaunched):
                return 0.5
            # However many wait, polling takes a bounded share of the time.
            finished = time.monotonic()
            self._rest_until = finished + min(4 * (finished - started), 1)
        return 0

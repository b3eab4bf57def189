"""The order in which an async body hears its outcomes and its timers.

A call takes a position when it sends the write of its outcome. The body hears an entry once that
has committed, and every lower one has committed or is known not to have. So what a body has heard
is always in the database, in the order that it was heard.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

from dbos_pg.db.writes import Item
from dbos_pg.run.history import Mark, Recorded
from dbos_pg.run.numbering import Numbering
from dbos_pg.run.scheduler.timers import Timer, Timers

# An outcome that is heard this long after it was sent has sat out an outage.
STALE_MS = 1000
# A poll's timers share one entry until the clock is behind by this, or by a tenth of the poll.
MOST_POLLING_LAG_MS = 1000


class Entry:
    """Of a call that has a `future`, else of timers or of a write that later entries wait for."""

    __slots__ = ("clock_ms", "future", "is_given_up", "position", "written")

    def __init__(self, position: int, clock_ms: int, future: asyncio.Future[Any] | None) -> None:
        self.position, self.clock_ms, self.future = position, clock_ms, future
        self.written: Recorded | Mark | None = None
        self.is_given_up = False

    def give_up(self) -> None:
        self.is_given_up = True


class LogOwner(Protocol):
    def send_act(self, item: Item, on_done: Callable[[Any], None]) -> None:
        """Write in the background, and call back on the loop with the detail."""

    def on_timer(self, timer: Timer) -> None: ...

    def expect_cancel(self, recorded: Recorded) -> None: ...


class Log:
    def __init__(self, timers: Timers, numbering: Numbering, next_position: int) -> None:
        self._timers, self._numbering = timers, numbering
        self.next_position = next_position
        self.line: deque[Entry] = deque()
        # What the body has heard last: any entry, a record, and when that was written.
        self.position = self.heard_at = self.timers_fired = 0
        self.after_position: int | None = None
        # True while the body's turns end with callbacks still ready.
        self.is_spinning = False
        self.timers_entry: Entry | None = None
        self._is_writing_timers = False
        self._poll: Mark | None = None
        self._polling_since_ms = 0
        # A sync transaction takes its position on a thread.
        self._lock = threading.Lock()

    def take(self, future: asyncio.Future[Any] | None) -> Entry:
        # A spinning body hears an entry when its clock gets there, and that is to be at once.
        clock_ms = self._timers.clock_ms if self.is_spinning else self._timers.reading_ms()
        with self._lock:
            # It waits for those before it, though a replay may find nothing of them.
            if self.is_spinning:
                # The loop may empty the line meanwhile.
                with suppress(IndexError):
                    clock_ms = max(clock_ms, self.line[-1].clock_ms)
            entry = Entry(self.next_position, clock_ms, future)
            self.next_position += 1
            self.line.append(entry)
        return entry

    def take_for_timers(self) -> None:
        """What to write is settled once it is first in line: earlier entries may cancel timers."""
        self.timers_entry = self.timers_entry or self.take(None)

    def end_poll(self) -> None:
        """Something has happened between two timers that a replay would not repeat there."""
        self._poll = None

    def is_next_due(self) -> bool:
        """Whether a spinning body must wait for the next entry, so as to hear it where it does."""
        return bool(self.line) and self.line[0].clock_ms <= self._timers.clock_ms

    def hear_next(self, owner: LogOwner) -> bool:
        while self.line:
            entry = self.line[0]
            written, future = entry.written, entry.future
            if entry.is_given_up or (written is not None and future and future.cancelled()):
                self.line.popleft()
            elif self.is_spinning and not self.is_next_due():
                return False
            elif isinstance(written, Recorded) and future is not None:
                self.line.popleft()
                self.hear(future, written, entry.position, entry.clock_ms)
                if self._timers.reading_ms() - entry.clock_ms > STALE_MS:
                    self._timers.discount_lag()
                return True
            elif isinstance(written, Mark):
                if self.fire_next(written, owner):
                    return True
                self._poll = written
                self._drop_timers_entry()
            elif entry is not self.timers_entry or self._is_writing_timers:
                return False
            else:
                self._write_timers(entry, owner)
        return False

    def hear(
        self, future: asyncio.Future[Any], recorded: Recorded, position: int | None, clock_ms: int
    ) -> None:
        if position is not None:
            self.position = self.after_position = position
        self.heard_at = max(self.heard_at, recorded.completed_at or 0)
        self._poll = None
        self._timers.advance(clock_ms)
        future.set_result(recorded)

    def fire_next(self, mark: Mark, owner: LogOwner) -> bool:
        """Fire the first timer if the mark covers it. Each gets a turn of its own."""
        timers = self._timers
        timer = timers.first()
        if timer is None or timer.at_ms > mark.until_ms:
            return False
        timers.advance(max(mark.clock_ms, timer.at_ms))
        self.position = mark.position
        self.heard_at = max(self.heard_at, mark.completed_at + timers.clock_ms - mark.clock_ms)
        self.timers_fired += 1
        owner.on_timer(timer)
        timers.fire(timer)
        return True

    def _write_timers(self, entry: Entry, owner: LogOwner) -> None:
        timers, poll = self._timers, self._poll
        first, until_ms = timers.first(), timers.due_until_ms()
        if first is None or until_ms is None:
            self._drop_timers_entry()
            return
        reading_ms, step_id = timers.reading_ms(), self._numbering.next_step_id
        if poll is None or poll.next_step_id != step_id:
            poll, self._polling_since_ms = None, reading_ms
        allowed_lag_ms = min((reading_ms - self._polling_since_ms) / 10, MOST_POLLING_LAG_MS)
        # Where the clock only goes from timer to timer, those set on the way must not fire early.
        if poll is not None and reading_ms - first.at_ms <= allowed_lag_ms:
            mark = poll._replace(until_ms=first.at_ms)
        else:
            clock_ms, until_ms = (
                (timers.clock_ms, first.at_ms)
                if self.is_spinning
                else (max(reading_ms, until_ms), until_ms)
            )
            mark = Mark(
                entry.position, "timers", clock_ms, until_ms, self.after_position, step_id, 0
            )
        entry.clock_ms = mark.clock_ms

        def on_done(detail: dict[str, int]) -> None:
            entry.written = mark._replace(completed_at=detail["completed_at"])

        self._is_writing_timers = True
        owner.send_act(mark._asdict() | {"act": "fire_timers"}, on_done)

    def _drop_timers_entry(self) -> None:
        self.line.popleft()
        self.timers_entry, self._is_writing_timers = None, False

"""Group commit. A lone write goes at once, and what arrives meanwhile forms the next batch."""

import logging
import threading
from contextlib import suppress
from functools import cache
from queue import SimpleQueue

import psycopg

from dbos_pg.core.loops import waking_loops_once
from dbos_pg.core.promise import Promise
from dbos_pg.core.threads import start_thread
from dbos_pg.core.timers import Timers
from dbos_pg.db.calls import to_json
from dbos_pg.db.connection import Settings
from dbos_pg.db.reconnecting import Link
from dbos_pg.db.writes import Write
from dbos_pg.errors import NotLaunched

logger = logging.getLogger("dbos_pg")

MAX_BATCH_ITEMS = 1000
MAX_BATCH_CHARACTERS = 8_000_000
# After this many batches of one in a row, there is evidently nobody to share a commit with.
QUIET_WRITES = 3
# A repeat of a write that has committed waits for no lock, so these prove that it has not.
_BLOCKED = (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected)
# One item may cause these every time, so a lane must not wait for them to pass.
_TOO_HEAVY = (psycopg.errors.OutOfMemory, psycopg.errors.ConfigurationLimitExceeded)


class _Ping(Promise[None]):
    """Settled once its lane has heard from the database, or is closed."""


class Writer:
    """Two lanes, so that writes which may have to wait for a lock hold up no others."""

    def __init__(self, settings: Settings, patience: float, timers: Timers) -> None:
        self._timers = timers
        self._main = _Lane(self, Link("writer", settings, patience, passes_on=_TOO_HEAVY))
        self._side = _Lane(self, Link("second writer", settings, patience, passes_on=_TOO_HEAVY))
        self._deferred: set[Write] = set()
        self._pings: list[_Ping] = []
        self._is_closed = False

    def can_write(self, is_in_doubt: bool) -> bool:
        """Whether both lanes are connected, or get so in a moment. For one thread to ask."""
        lanes = self._main, self._side
        if not self._pings and (is_in_doubt or not all(lane.is_connected for lane in lanes)):
            self._pings = [lane.ping() for lane in lanes]
        for ping in self._pings:
            ping.within(0.1).perform()
            if not ping.is_settled:
                return False
        self._pings = []
        return True

    def submit(self, write: Write, *, may_wait: bool = False) -> Write:
        (self._side if may_wait else self._main).put(write)
        return write

    def send_if_quiet(self, write: Write) -> bool:
        """With no batch to join, send it on this thread, which saves two hand-overs."""
        return self._main.send_if_quiet(write)

    def defer(self, write: Write) -> None:
        """Try again later, less and less often."""
        write.pause = min(write.pause * 2 + 0.002, 1 if write.is_suspect else 0.2)
        self._deferred.add(write)

        def resubmit() -> None:
            self._deferred.discard(write)
            self.submit(write, may_wait=write.is_suspect)

        if self._is_closed:
            # The reply outlasted the shutdown: the timers are gone, and the lane will reject it.
            resubmit()
        else:
            self._timers.after(write.pause, resubmit)

    def split(self, batch: list[Write]) -> None:
        """Halve a batch that failed, to find the item at fault."""
        self._side.put(batch[: len(batch) // 2])
        self._side.put(batch[len(batch) // 2 :])

    def close(self) -> None:
        """Rejects what is still unwritten."""
        self._main.close()
        self._side.close()
        self._is_closed = True
        _reject(list(self._deferred), NotLaunched("the app was shut down"))


class _Lane:
    def __init__(self, writer: Writer, link: Link) -> None:
        self._writer, self._link = writer, link
        # A list is a batch that must go as it is.
        self._queue: SimpleQueue[Write | list[Write] | _Ping | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._is_closed = False
        self._sending = threading.Lock()
        self._lone_writes = 0
        self._thread = start_thread("writer", self._serve)

    @property
    def is_connected(self) -> bool:
        return self._link.is_connected

    def ping(self) -> _Ping:
        self._queue.put(ping := _Ping())
        return ping

    def put(self, entry: Write | list[Write]) -> None:
        with self._lock:
            if not self._is_closed:
                self._queue.put([entry] if isinstance(entry, Write) and entry.is_suspect else entry)
                return
        _reject(entry if isinstance(entry, list) else [entry], NotLaunched("the app was shut down"))

    def send_if_quiet(self, write: Write) -> bool:
        is_quiet = self._lone_writes > QUIET_WRITES and self._queue.empty()
        if not is_quiet or not self._sending.acquire(blocking=False):
            return False
        try:
            self._send([write])
        finally:
            self._sending.release()
        return True

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._queue.put(None)
        self._link.close()
        self._thread.join(1)

    def _serve(self) -> None:
        while self._send_next():
            pass

    def _send_next(self) -> bool:
        batch: list[Write] = []
        size = 0
        entry = self._queue.get()
        while isinstance(entry, Write):
            batch.append(entry)
            size += entry.size
            if self._queue.empty() or len(batch) == MAX_BATCH_ITEMS or size > MAX_BATCH_CHARACTERS:
                break
            entry = self._queue.get()
        with self._sending:
            if batch:
                self._send(batch)
            if isinstance(entry, list):
                self._send(entry)
            elif isinstance(entry, _Ping):
                with suppress(NotLaunched, psycopg.Error):
                    self._link.rows("select 1", ())
                entry.resolve(None)
        self._lone_writes = self._lone_writes + 1 if len(batch) == 1 else 0
        return entry is not None

    def _send(self, batch: list[Write]) -> None:
        groups: dict[str, list[Write]] = {}
        for write in batch:
            groups.setdefault(write.function, []).append(write)
        functions = tuple(sorted(groups))
        try:
            parameters = [to_json([write.item for write in groups[name]]) for name in functions]
            rows = self._link.rows(_statement(functions), parameters)
        except Exception as error:
            self._recover(batch, error)
            return
        with waking_loops_once():
            for group, item, verdict, detail in rows:
                write = groups[functions[group]][item - 1]
                if verdict == "busy":
                    self._writer.defer(write)
                else:
                    write.resolve((verdict, detail))

    def _recover(self, batch: list[Write], error: Exception) -> None:
        if isinstance(error, NotLaunched):
            _reject(batch, error)
        elif len(batch) > 1:
            self._writer.split(batch)
        elif isinstance(error, _BLOCKED) and batch[0].gives_way:
            batch[0].resolve(("blocked", None))
        elif isinstance(error, (*_BLOCKED, *_TOO_HEAVY, psycopg.errors.QueryCanceled)):
            if isinstance(error, _TOO_HEAVY) and not batch[0].is_suspect:
                workflow_id = batch[0].item.get("workflow_id")
                logger.warning("a write of workflow %r failed; retrying: %s", workflow_id, error)
            batch[0].is_suspect = True
            self._writer.defer(batch[0])
        else:
            batch[0].reject(error)


@cache
def _statement(functions: tuple[str, ...]) -> str:
    """One statement, so that the calls share a round trip and a commit."""
    return " union all ".join(
        f"select {number}, * from dbos.{function}(%s)" for number, function in enumerate(functions)
    )


def _reject(batch: list[Write], error: Exception) -> None:
    for write in batch:
        write.reject(error)

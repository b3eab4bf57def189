"""Hears notifications. They are hints: everything that they announce is also polled for."""

import logging
import select
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from dbos_pg.core.threads import Repeater
from dbos_pg.db.calls import Call
from dbos_pg.db.connection import Connection, Settings
from dbos_pg.db.reconnecting import Link
from dbos_pg.db.schema_name import marked

logger = logging.getLogger("dbos_pg")

WORK = "dbos_pg_work"
RESULTS = "dbos_pg_results"
CONTROL = "dbos_pg_control"
# Official clients know these three by name, so engines in other schemas use them too.
MESSAGES = "dbos_notifications_channel"
EVENTS = "dbos_workflow_events_channel"
STREAMS = "dbos_streams_channel"
REPLIES = "dbos_pg_replies"
PING_SECONDS = 10


class Listener:
    """Connects at the first subscription. Subscribers hear "" when they may have missed some."""

    def __init__(self, settings: Settings) -> None:
        own = (WORK, RESULTS, CONTROL, REPLIES)
        self._names = {channel: marked(channel, settings.schema) for channel in own}
        self._names |= {channel: channel for channel in (MESSAGES, EVENTS, STREAMS)}
        self._channels = {name: channel for channel, name in self._names.items()}
        self.is_deaf = False
        self._is_pooled = False
        self._link = Link("listener", settings, PING_SECONDS, self._start_afresh)
        self._subscribers: dict[str, Callable[[str], None]] = {}
        self._wanted: set[str] = set()
        self._listening: set[str] = set()
        self._announced: set[str] = set()
        self._lock = threading.Lock()
        self._bell, self._bell_pull = socket.socketpair()
        self._bell_pull.setblocking(False)
        self._thread = Repeater("listener", self._listen)

    def subscribe(self, channel: str, callback: Callable[[str], None]) -> None:
        with self._lock:
            if channel in self._subscribers:
                return
            self._subscribers[channel] = callback
            if len(self._subscribers) == 1:
                self._thread.start()
        self._ring()

    def set_wanted(self, channel: str, is_wanted: bool) -> None:
        """Our own channels are silent unless some listener wants them."""
        if (channel in self._wanted) != is_wanted:
            with self._lock:
                self._wanted = self._wanted | {channel} if is_wanted else self._wanted - {channel}
            self._ring()

    def close(self) -> None:
        self._thread.stop(timeout=0)
        self._ring()
        self._link.close()
        self._thread.stop()
        self._bell.close()
        self._bell_pull.close()

    def _ring(self) -> None:
        # A full bell is ringing already, and a closed one has nobody to wake.
        with suppress(OSError):
            self._bell_pull.send(b".")

    def _start_afresh(self, connection: Connection) -> None:
        self._listening, self._announced = set(), set()
        self._is_pooled = connection.is_pooled

    def _listen(self) -> float | None:
        self._link.use(self._hear)
        if self._is_pooled:
            logger.info(
                "a connection pooler cannot pass notifications on, so dbos_pg will poll. "
                "If it gives each connection its own session, set DBOS_POOL_MODE=session."
            )
            self._link.close()
            return None
        return 0

    def _hear(self, connection: Connection) -> list[Any]:
        # A standby refuses to listen. The pings find out when it has been promoted.
        self.is_deaf = connection.is_pooled or connection.is_on_standby
        if connection.is_pooled:
            return []
        if not self.is_deaf:
            self._catch_up(connection)
        self._deliver(connection)
        poll, bell = select.poll(), self._bell.fileno()
        poll.register(connection.fileno(), select.POLLIN)
        poll.register(bell, select.POLLIN)
        while ready := dict(poll.poll(PING_SECONDS * 1000)):
            self._deliver(connection)
            if bell in ready:
                self._bell.recv(4096)
                return []
        connection.rows("select", ())
        return []

    def _deliver(self, connection: Connection) -> None:
        """Use only `rows` on the connection: a cursor would take notifications from libpq."""
        connection.pgconn.consume_input()
        while heard := connection.pgconn.notifies():
            self._subscribers[self._channels[heard.relname.decode()]](heard.extra.decode())

    def _catch_up(self, connection: Connection) -> None:
        with self._lock:
            channels, wanted = set(self._subscribers), self._wanted
        for channel in channels - self._listening:
            connection.rows(f'listen "{self._names[channel]}"', ())
        for channel in wanted ^ self._announced:
            call = Call("want_wakeups", channel=self._names[channel], wanted=channel in wanted)
            connection.rows(call.statement, call.parameters)
        fresh = (channels - self._listening) | (wanted - self._announced)
        self._listening, self._announced = channels, wanted
        for channel in fresh & channels:
            self._subscribers[channel]("")

"""Moving the clock of one test's database."""

import asyncio
from datetime import UTC, datetime
from typing import Any

import psycopg
from psycopg import sql

from dbos_pg.core.arguments import Duration, to_ms, to_seconds
from dbos_pg.db.connection import schema_of
from dbos_pg.db.schema_name import rename
from dbos_pg.errors import InvalidArgument
from dbos_pg.testing.settling import settle, unload_idlers

_REPLACE_OFFSET = """
    create or replace function dbos._clock_offset_ms() returns bigint
    language sql stable as $$ select ({})::bigint $$
"""
_WAKE = "select pg_notify('dbos_pg_control', 'clock'), pg_notify('dbos_pg_work', '')"
_READ = "select dbos._now_ms(), dbos._clock_offset_ms()"


class Clock:
    """The engine's clock, which keeps running between moves. Python's own is left alone."""

    def __init__(self, connection: psycopg.Connection[Any], schema: str | None = None) -> None:
        self._connection, self._schema = connection, schema_of(connection, schema)

    def now(self) -> datetime:
        """The engine's time, in UTC, with every move so far."""
        return datetime.fromtimestamp(self._read()[0] / 1000, UTC)

    def advance(self, duration: Duration, *, timeout: Duration = 10) -> None:
        """Let `duration` pass, stopping at each timer until the workflows wait again.

        Raises TimeoutError if they are still busy after `timeout` of real time at one stop.
        """
        left_ms, patience = _forward_ms(duration), to_seconds("timeout", timeout)
        next_timer_at = settle(self._connection, self._schema, patience)
        while left_ms > 0:
            now_ms, offset_ms = self._read()
            hop_ms = left_ms if next_timer_at is None else max(next_timer_at - now_ms, 1)
            hop_ms = min(hop_ms, left_ms)
            set_offset(self._connection, offset_ms + hop_ms, self._schema)
            left_ms -= hop_ms
            next_timer_at = settle(self._connection, self._schema, patience)

    async def advance_async(self, duration: Duration, *, timeout: Duration = 10) -> None:
        """Like `advance`, without blocking the loop that workflows may be running on."""
        await asyncio.to_thread(self.advance, duration, timeout=timeout)

    def jump(self, duration: Duration) -> None:
        """Move the clock in one go, waiting for no step before or after."""
        milliseconds = _forward_ms(duration)
        # asyncio's timers are in the database only while their workflow is suspended.
        loaded = unload_idlers(self._connection, self._schema)
        set_offset(self._connection, self._read()[1] + milliseconds, self._schema)
        for run in loaded:
            run.skip_time(milliseconds / 1000)

    def reset(self) -> None:
        """Go back to the real time, for a database that the next test will use."""
        set_offset(self._connection, 0, self._schema)

    def _read(self) -> tuple[int, int]:
        [(now_ms, offset_ms)] = self._connection.execute(sql.SQL(rename(_READ, self._schema)))
        return now_ms, offset_ms


def set_offset(
    connection: psycopg.Connection[Any], offset_ms: int, schema: str | None = None
) -> None:
    """Run the engine's clock ahead of the real one, or behind it. Leases ignore it."""
    schema = schema_of(connection, schema)
    connection.execute(sql.SQL(rename(_REPLACE_OFFSET.format(offset_ms), schema)), prepare=False)
    # Timers that were set by the old clock are now wrong.
    connection.execute(sql.SQL(rename(_WAKE, schema)))


def _forward_ms(duration: Duration) -> int:
    if (milliseconds := to_ms("duration", duration)) < 0:
        raise InvalidArgument("duration must not be negative")
    return milliseconds

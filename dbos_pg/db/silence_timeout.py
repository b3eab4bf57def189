"""A connection that notices its server's silence."""

import time
from collections.abc import Generator
from typing import Any, TypeVar

import psycopg
from psycopg.rows import TupleRow

T = TypeVar("T")


class Watched(psycopg.BaseConnection[Any]):
    """Knows how long its server has been silent. Put it before psycopg's class among the bases."""

    # Seconds of silence after which a call fails, since a stalled peer may never close.
    patience: float | None = None
    # None unless a call is under way.
    heard_at: float | None = None
    # The session's process id, as its server knows it. A proxy gives another at connection.
    pid: int | None = None
    # Tells standbys apart, since one URL may lead to several. None on the primary.
    standby_id: str | None = None

    def wait(self, gen: Generator[Any, Any, T], *args: Any, **kwargs: Any) -> Any:
        return super().wait(self._timed(gen), *args, **kwargs)  # type: ignore[misc]

    def check_patience(self) -> None:
        if self.patience and self.heard_at and time.monotonic() - self.heard_at > self.patience:
            self.pgconn.finish()
            raise psycopg.OperationalError(f"the server was silent for {self.patience:g} s")

    def _timed(self, exchange: Generator[Any, Any, T]) -> Generator[Any, Any, T]:
        self.heard_at = time.monotonic()
        try:
            wanted = next(exchange)
            while True:
                # psycopg resumes this several times a second, ready or not.
                if ready := (yield wanted):
                    self.heard_at = time.monotonic()
                else:
                    self.check_patience()
                wanted = exchange.send(ready)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        finally:
            self.heard_at = None


class WatchedConnection(Watched, psycopg.Connection[TupleRow]):
    pass

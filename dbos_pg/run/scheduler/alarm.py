"""Has the host loop call a run back, outside the body's own queue."""

import asyncio
import contextvars
import threading
import time
from collections.abc import Callable

from dbos_pg.core.loops import call_on_loop
from dbos_pg.run.scheduler.routing import Router


class Alarm:
    def __init__(self, router: Router, callback: Callable[[], None]) -> None:
        self._router = router
        self._callback: Callable[[], None] | None = callback
        self._context = contextvars.Context()
        self._thread_id = threading.get_ident()
        self._is_ringing = False
        self._timer: asyncio.TimerHandle | None = None
        self._due = float("inf")

    def ring(self) -> None:
        """From any thread."""
        if threading.get_ident() != self._thread_id:
            call_on_loop(self._router.loop, self.ring)
        elif not self._is_ringing and not self._router.loop.is_closed():
            self._is_ringing = True
            self._router.call_soon(self._on_ring, context=self._context)

    def ring_within(self, seconds: float) -> None:
        if seconds <= 0:
            self.ring()
            return
        # uvloop counts whole milliseconds, and no loop takes a delay of any length.
        seconds = min(max(seconds, 0.001), 3600)
        if (due := time.monotonic() + seconds) < self._due - 0.001:
            if self._timer is not None:
                self._timer.cancel()
            self._timer = self._router.call_later(seconds, self._on_time, context=self._context)
            self._due = due

    def close(self) -> None:
        self._callback, self._is_ringing = None, True
        if self._timer is not None:
            self._timer.cancel()

    def _on_ring(self) -> None:
        if self._callback is not None:
            self._is_ringing = False
            self._callback()

    def _on_time(self) -> None:
        self._timer, self._due = None, float("inf")
        if self._callback is not None:
            self._callback()

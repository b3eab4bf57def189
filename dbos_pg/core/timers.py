"""Many timers on one thread, on the monotonic clock."""

import heapq
import threading
import time
from collections.abc import Callable

from dbos_pg.core.threads import Repeater


class Timer:
    __slots__ = ("callback", "due")

    def __init__(self, due: float, callback: Callable[[], object]) -> None:
        self.due = due
        self.callback: Callable[[], object] | None = callback

    def __lt__(self, other: "Timer") -> bool:
        return self.due < other.due

    def cancel(self) -> None:
        self.callback = None


class Timers:
    def __init__(self) -> None:
        self._heap: list[Timer] = []
        self._compact_at = 1000
        self._lock = threading.Lock()
        self._thread = Repeater("timers", self._fire)
        self._thread.start()

    def after(self, seconds: float, callback: Callable[[], object]) -> Timer:
        timer = Timer(time.monotonic() + seconds, callback)
        with self._lock:
            # Most timers are cancelled long before they are due.
            if len(self._heap) >= self._compact_at:
                self._heap = sorted(each for each in self._heap if each.callback is not None)
                self._compact_at = 1000 + 2 * len(self._heap)
            heapq.heappush(self._heap, timer)
            if self._heap[0] is timer:
                self._thread.poke()
        return timer

    def close(self) -> None:
        self._thread.stop()

    def _fire(self) -> float | None:
        while True:
            with self._lock:
                if not self._heap:
                    return None
                if (remaining := self._heap[0].due - time.monotonic()) > 0:
                    return min(remaining, 3600)
                callback = heapq.heappop(self._heap).callback
            if callback is not None:
                callback()

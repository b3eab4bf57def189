"""The first SIGINT or SIGTERM asks a command to stop. The second ends it at once."""

import os
import signal
from collections.abc import Callable
from types import FrameType

POLL_SECONDS = 0.1


class StopSignals:
    """Installs the handlers. They set a flag to poll, since a handler must not take a lock."""

    def __init__(self, before_forced_exit: Callable[[], None] = lambda: None) -> None:
        self.received = False
        self._before_forced_exit = before_forced_exit
        signal.signal(signal.SIGINT, self._handle)
        signal.signal(signal.SIGTERM, self._handle)

    def _handle(self, number: int, _frame: FrameType | None) -> None:
        if self.received:
            self._before_forced_exit()
            # An ordinary exit would wait for the threads that are running steps.
            os._exit(128 + number)
        self.received = True

"""A script that cleans up after a server whose owner has died, even by `kill -9`.

The owner writes the server's process id to standard input, or 0 once it has stopped the server.
The end of that input means that the owner is gone.
"""

import contextlib
import os
import shutil
import signal
import sys
import time
from pathlib import Path

SHUTDOWN_TIMEOUT_SECONDS = 30


def watch(data: Path, scratch: Path) -> None:
    *_, pid = 0, *map(int, sys.stdin)
    if pid:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGINT)
        # The server is not our child, so its lock file is the only sign that it has finished.
        deadline = time.monotonic() + SHUTDOWN_TIMEOUT_SECONDS
        while (data / "postmaster.pid").exists() and time.monotonic() < deadline:
            time.sleep(0.05)
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    watch(*map(Path, sys.argv[1:]))

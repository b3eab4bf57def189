"""Child processes whose output a test can read while they run."""

import contextlib
import os
import signal
import subprocess
import sys

import psutil

from tests.support.waiting import wait_until

DBOS_PG = (sys.executable, "-m", "dbos_pg")


class Process(subprocess.Popen):
    """Leads its own process group. `output` is its stdout so far, and `log` its stderr."""

    def __init__(self, command, logs, *, cwd, env=None):
        self._stdout_file, self._stderr_file = logs / "stdout", logs / "stderr"
        with self._stdout_file.open("w") as stdout, self._stderr_file.open("w") as stderr:
            super().__init__(
                [str(word) for word in command],
                cwd=cwd,
                env={**os.environ, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )

    @property
    def output(self):
        return self._stdout_file.read_text()

    @property
    def log(self):
        return self._stderr_file.read_text()

    def wait_for_log(self, text, count=1):
        wait_until(lambda: self.log.count(text) >= count)

    def press_ctrl_c(self):
        os.killpg(self.pid, signal.SIGINT)

    def kill_group(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self.wait()


def is_alive(pid):
    """An orphan that has ended counts as dead, even if nothing has reaped it."""
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False

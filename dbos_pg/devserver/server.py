"""Creates, starts and stops a private server."""

import fcntl
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Self
from urllib.parse import quote

from psycopg import pq

from dbos_pg.devserver import programs, watchdog
from dbos_pg.devserver.binaries import find_binaries
from dbos_pg.devserver.errors import DevServerError

SUPERUSER = "postgres"
LOOPBACK = "127.0.0.1"
START_TIMEOUT_SECONDS = 60


class DevServer:
    """A Postgres server that runs for the length of a `with` block, and never outlives its owner.

    The data stays in `directory`, or is thrown away if there is none. `settings` are Postgres's
    own. The server listens on a socket in a private directory; given a `port` (0 for any free
    one) it also listens on the loopback address, where any local user gets in without a password.
    """

    host: str
    port: int
    log_file: Path

    def __init__(
        self,
        directory: Path | None = None,
        *,
        fsync: bool = True,
        settings: Mapping[str, str | int] | None = None,
        port: int | None = None,
    ) -> None:
        self.binaries = find_binaries()
        self.port = 5432 if port is None else port or _free_port()
        self._directory = directory
        self._fsync = fsync
        self._settings = dict(settings or {})
        self._uses_tcp = port is not None
        self._postgres: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            # Not TMPDIR: a socket's path holds only about 100 bytes, and `nobody` must reach it.
            self._scratch = Path(tempfile.mkdtemp(prefix="dbos-pg-", dir="/tmp"))
            cleanup.callback(shutil.rmtree, self._scratch, ignore_errors=True)
            programs.hand_over(self._scratch)
            self.host = LOOPBACK if self._uses_tcp else str(self._scratch)

            home = (self._directory or self._scratch).absolute()
            self._data = home / "data"
            self.log_file = home / "postgres.log"
            lock = cleanup.enter_context(self._lock(home))
            self._start_watchdog(lock, cleanup)
            if not self._data.exists():
                self._create_cluster()
            cleanup.callback(self.stop)
            self.start()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._cleanup.close()

    def url(self, database: str = "postgres") -> str:
        """Return the superuser's URL for a database. A restart does not change it."""
        if self._uses_tcp:
            return f"postgresql://{SUPERUSER}@{self.host}:{self.port}/{quote(database)}"
        return f"postgresql://{SUPERUSER}@/{quote(database)}?host={self.host}&port={self.port}"

    def start(self) -> None:
        """Start the server, unless it is running, and wait until it accepts connections."""
        if self.is_running():
            return
        settings = {
            "listen_addresses": LOOPBACK if self._uses_tcp else "",
            "port": self.port,
            "unix_socket_directories": self._scratch,
            "fsync": "on" if self._fsync else "off",
            **self._settings,
        }
        arguments = [f"--{name}={value}" for name, value in settings.items()]
        self._postgres = self._spawn("postgres", self._data, arguments)
        self._tell_watchdog(self._postgres.pid)

        # Ask over the private socket: on a port that is taken, another server would answer.
        address = f"host={self._scratch} port={self.port} user={SUPERUSER} dbname=postgres"
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while pq.PGconn.ping(address.encode()) != pq.Ping.OK:
            if not self.is_running() or time.monotonic() > deadline:
                raise self._failure("Postgres did not start")
            time.sleep(0.02)

    def stop(self, *, immediate: bool = False) -> None:
        """Disconnect everyone and stop. `immediate` skips the checkpoint, as a crash does."""
        if self._postgres is None:
            return
        self._postgres.send_signal(signal.SIGQUIT if immediate else signal.SIGINT)
        self._postgres.wait()
        self._postgres = None
        self._tell_watchdog(0)

    def restart(self, *, immediate: bool = False) -> None:
        self.stop(immediate=immediate)
        self.start()

    def is_running(self) -> bool:
        return self._postgres is not None and self._postgres.poll() is None

    def _lock(self, home: Path) -> IO[str]:
        """Keep other servers out of the directory, and leave them our URL."""
        try:
            home.mkdir(parents=True, exist_ok=True)
            lock = (home / "lock").open("a+")
        except OSError as error:
            raise DevServerError(f"cannot keep a database in {home}: {error.strerror}") from error
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            with lock:
                lock.seek(0)
                raise DevServerError(f"a server already runs in {home}: {lock.read()}") from None
        lock.truncate(0)
        print(self.url(), end="", file=lock, flush=True)
        return lock

    def _start_watchdog(self, lock: IO[str], cleanup: ExitStack) -> None:
        self._watchdog = cleanup.enter_context(
            subprocess.Popen(
                [sys.executable, "-I", watchdog.__file__, self._data, self._scratch],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                text=True,
                # It shares the lock, so the directory stays taken until the server has stopped.
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
        )
        # Closing its input is not enough: a forked child of ours may hold the pipe open.
        cleanup.callback(self._watchdog.kill)

    def _tell_watchdog(self, pid: int) -> None:
        print(pid, file=self._watchdog.stdin, flush=True)

    def _create_cluster(self) -> None:
        # Built aside and renamed, so that an interrupted run leaves no half-made cluster.
        draft = self._data.with_name("data.new")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(mode=0o700)
        programs.hand_over(draft)
        arguments = [f"--username={SUPERUSER}", "--auth=trust", "--encoding=UTF8", "--no-locale"]
        if not self._fsync:
            arguments.append("--no-sync")
        with self._spawn("initdb", draft, arguments) as initdb:
            if initdb.wait() != 0:
                raise self._failure("initdb failed")
        draft.rename(self._data)

    def _spawn(self, program: str, data: Path, arguments: list[str]) -> subprocess.Popen[bytes]:
        self.log_file.touch()
        self._log_offset = self.log_file.stat().st_size
        return programs.spawn(self.binaries / program, data, arguments, self.log_file)

    def _failure(self, what: str) -> DevServerError:
        output = self.log_file.read_bytes()[self._log_offset :].decode(errors="replace")
        return DevServerError("\n".join([f"{what}:", *output.strip().splitlines()[-6:]]))


def _free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])

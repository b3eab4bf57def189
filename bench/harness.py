"""What workloads are made of: databases, engine processes, and waiting on them."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psycopg

from dbos_pg.devserver import DevServer

ROOT = Path(__file__).parent.parent
PATIENCE_SECONDS = 600

Measure = Callable[[str, float], float]
"""Takes the URL of an empty database and a scale for its sizes, and gives one figure."""


class BenchmarkFailed(Exception):
    """An engine did not do the work, so there is no figure."""


@dataclass(frozen=True)
class Workload:
    title: str
    unit: str
    contenders: Mapping[str, Measure]
    baseline: str | None = None
    decimals: int = 0


@dataclass(frozen=True)
class Engine:
    """A module of `bench.engines`. Each call runs it in a process of its own."""

    module: str

    def enqueue(self, url: str, workflow: str, count: int, argument: int = 0) -> None:
        command = self._command("enqueue", url, workflow, str(count), str(argument))
        if subprocess.call(command, cwd=ROOT) != 0:
            raise BenchmarkFailed(f"{self.module} could not enqueue")

    @contextmanager
    def worker(self, url: str, **options: int) -> Iterator[subprocess.Popen[str]]:
        """A launched worker, killed when the block ends."""
        with subprocess.Popen(
            self._command("serve", url),
            cwd=ROOT,
            env={**os.environ, "BENCH_OPTIONS": json.dumps(options)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as process:
            try:
                if "ready\n" not in process.stdout:
                    raise BenchmarkFailed(f"{self.module} did not launch")
                yield process
            finally:
                process.kill()

    def _command(self, *arguments: str) -> list[str]:
        return [sys.executable, "-m", self.module, *arguments]


OURS = Engine("bench.engines.ours")
OFFICIAL = Engine("bench.engines.official")


@contextmanager
def fresh_database(server: DevServer) -> Iterator[str]:
    with psycopg.connect(server.url(), autocommit=True) as admin:
        admin.execute("create database bench")
        try:
            yield server.url("bench")
        finally:
            admin.execute("drop database bench with (force)")


def wait_for(condition: Callable[[], object], worker: subprocess.Popen[str], every: float) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if worker.poll() is not None:
            raise BenchmarkFailed(f"the worker exited with status {worker.returncode}")
        if time.monotonic() > deadline:
            raise BenchmarkFailed(f"the work was not done after {PATIENCE_SECONDS} s")
        time.sleep(every)

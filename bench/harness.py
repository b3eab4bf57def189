"""What workloads are made of: databases, engine processes, and waiting on them."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psycopg

from bench import ledgers
from dbos_pg.devserver import DevServer
from tests.releases import code

ROOT = Path(__file__).parent.parent
PATIENCE_SECONDS = 600

Measure = Callable[[str, float], float | Mapping[str, float]]
"""Takes the URL of an empty database and a scale for its sizes, and gives one figure, or several
by name. A named figure is reported as "contender, name"."""


class BenchmarkFailed(Exception):
    """An engine did not do the work, so there is no figure."""


@dataclass(frozen=True)
class Comparison:
    """One figure divided by another of the same round, or with no baseline the figure itself."""

    subject: str
    baseline: str | None
    at_least: float | None = None
    at_most: float | None = None
    plotted_as: str | None = None


@dataclass(frozen=True)
class Workload:
    title: str
    unit: str
    contenders: Mapping[str, Measure]
    comparisons: Sequence[Comparison] = ()
    decimals: int = 0
    rounds: int = 3
    """By default. One is enough for a count, which the machine's drift does not change."""


@dataclass(frozen=True)
class Engine:
    """A module of `bench.engines`. Each call runs it in a process of its own."""

    module: str
    ledger: ledgers.Ledger
    release: str | None = None
    """Which dbos_pg the module imports, if it imports one."""

    def enqueue(
        self, url: str, workflow: str, count: int, argument: int = 0, **options: float
    ) -> None:
        """Installs the schema and fills the queue."""
        self.run("enqueue", url, workflow, count, argument, **options)

    def run(self, *arguments: object, **options: float) -> Any:
        done = subprocess.run(**self._process(arguments, options), timeout=PATIENCE_SECONDS)
        if done.returncode != 0:
            raise BenchmarkFailed(f"{self.module} failed at `{arguments[0]}`")
        return json.loads(done.stdout.splitlines()[-1])

    def wait_until_drained(self, db: psycopg.Connection, worker: subprocess.Popen[str]) -> None:
        wait_for(lambda: db.execute(self.ledger.is_drained).fetchone()[0], worker, every=0.25)

    def audit(self, db: psycopg.Connection, workflows: int, steps: int = 0) -> float:
        """Checks that this much was done, and gives seconds from first claim to last finish."""
        finished, recorded, seconds = db.execute(self.ledger.totals).fetchone()
        expect(f"workflows that {self.module} finished", finished, workflows)
        expect(f"steps that {self.module} recorded", recorded, steps)
        return float(seconds)

    @contextmanager
    def worker(self, url: str, **options: float) -> Iterator[subprocess.Popen[str]]:
        """A launched worker, killed when the block ends."""
        launch = self._process(["serve", url], options)
        with subprocess.Popen(**launch, stdin=subprocess.PIPE) as process:
            try:
                if "ready\n" not in process.stdout:
                    raise BenchmarkFailed(f"{self.module} did not launch")
                yield process
            finally:
                process.kill()

    def _process(self, arguments: Sequence[object], options: Mapping[str, float]) -> dict[str, Any]:
        command = [sys.executable, "-m", self.module, *map(str, arguments)]
        environment = {**os.environ, "BENCH_OPTIONS": json.dumps(options)}
        if self.release:
            command = code.command(self.release, self.module, *arguments)
            environment |= code.environment(self.release)
        return {
            "args": command,
            "cwd": ROOT,
            "env": environment,
            "stdout": subprocess.PIPE,
            "text": True,
        }


OURS = Engine("bench.engines.ours", ledgers.DBOS, code.CURRENT)
RELEASED = Engine("bench.engines.ours", ledgers.DBOS, code.RELEASED)
BARE = Engine("bench.engines.bare", ledgers.DBOS, code.CURRENT)
OFFICIAL = Engine("bench.engines.official", ledgers.DBOS)
ABSURD = Engine("bench.engines.absurd", ledgers.ABSURD)
PGQUEUER = Engine("bench.engines.pgq", ledgers.PGQUEUER)


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise BenchmarkFailed(f"{what}: expected {wanted}, found {found}")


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

"""One workflow that goes on for ever, in bounded space."""

import math
from statistics import mean, median

import psutil
import psycopg

from bench import ledgers
from bench.harness import Comparison, Engine, Workload, expect, wait_for
from dbos_pg.testing.clock import set_offset
from tests.releases.code import CURRENT

ENGINE = Engine("bench.engines.long_lived", ledgers.DBOS, CURRENT)
GENERATION = 500
# A caller's process must end within the harness's patience.
MOST_GENERATIONS_A_CALL = 20
TURNS = 100
# How long the key that a client makes up for each ask is kept.
KEY_LIFE_MS = 5 * 60_000

START = "select dbos.enqueue('counter', %s::json, workflow_id => 'counter')"
GENERATIONS = "select generation from dbos.workflows where workflow_id = 'counter'"
TABLES = "select format('dbos.%I', tablename) from pg_tables where schemaname = 'dbos'"
# Signals come and go within a second.
IS_QUIET = "select not exists (select from dbos.signals)"


def long_lived(url: str, scale: float) -> dict[str, float]:
    """The start and the end are a fifth of the generations each, and at most ten."""
    generations = max(math.ceil(200_000 * scale / GENERATION), 2)
    window = min(math.ceil(generations / 5), 10)
    ENGINE.enqueue(url, "empty", 0)
    with psycopg.connect(url, autocommit=True) as db, ENGINE.worker(url) as worker:
        db.execute(START, [f"[{GENERATION}]"])
        done = 0

        def measure(when: str, count: int) -> dict[str, float]:
            nonlocal done
            seconds, total = ENGINE.run("ask", url, count * GENERATION)
            done += count
            expect("the total in the last reply", total, done * GENERATION)
            wait_for(lambda: db.execute(GENERATIONS).fetchone()[0] == done, worker, every=0.05)
            wait_for(lambda: db.execute(IS_QUIET).fetchone()[0], worker, every=0.05)
            return {
                f"median ms {when}": median(seconds) * 1000,
                # Unlike the median, this has the cost of continuing.
                f"mean ms {when}": mean(seconds) * 1000,
                f"worker MB {when}": psutil.Process(worker.pid).memory_info().rss / 1e6,
                f"rows {when}": _count_rows(db),
            }

        figures = measure("at the start", window)
        while left := generations - window - done:
            measure("on the way", min(left, MOST_GENERATIONS_A_CALL))
        figures |= measure("at the end", window)

        # Rows at the end include five minutes of keys, and those at the start only a window's.
        set_offset(db, KEY_LIFE_MS)
        figures["rows five minutes later"] = measure("later", window)["rows later"]

        turns = ENGINE.run("compare", url, TURNS)
        return figures | {f"{name} ms": median(seconds) * 1000 for name, seconds in turns.items()}


def _count_rows(db: psycopg.Connection) -> int:
    tables = db.execute(TABLES).fetchall()
    return sum(db.execute(f"select count(*) from {name}").fetchone()[0] for (name,) in tables)


LONG_LIVED = Workload(
    title="one workflow answers 200,000 asks, and continues as new after every 500",
    unit="figure",
    contenders={"dbos_pg": long_lived},
    comparisons=[
        *(
            Comparison(f"dbos_pg, {what} at the end", f"dbos_pg, {what} at the start", at_most=most)
            for what, most in {"median ms": 1.2, "mean ms": 1.2, "worker MB": 1.1}.items()
        ),
        Comparison("dbos_pg, rows at the end", "dbos_pg, rows at the start"),
        Comparison("dbos_pg, rows five minutes later", "dbos_pg, rows at the start", at_most=1.01),
        Comparison("dbos_pg, ask ms", "dbos_pg, enqueue to result ms", at_most=3),
    ],
    decimals=1,
)

"""Many connections enqueue inside their own transactions, while a worker keeps up as it can."""

import math
import re
import subprocess
from functools import partial

import psycopg

from bench.engines import QUEUE
from bench.harness import OURS, BenchmarkFailed, Comparison, Workload, expect, wait_for
from dbos_pg.devserver import find_binaries

CONNECTIONS = 32
TRANSACTION = f"""
    begin;
    insert into orders default values;
    select dbos.enqueue('empty', '[0]', '{QUEUE}');
    commit;
"""
COUNTS = """
    select (select count(*) from orders), (select count(*) from dbos.workflow_status)
"""
HAS_FINISHED_ANY = "select exists (select from dbos.workflow_status where status = 'SUCCESS')"


def producers(url: str, scale: float, *, wake_ups: bool) -> float:
    each = math.ceil(250 * scale)
    OURS.enqueue(url, "empty", 0)
    with psycopg.connect(url, autocommit=True) as db:
        db.execute("create table orders (id bigint generated always as identity primary key)")
        if not wake_ups:
            db.execute("alter table dbos.workflow_status disable trigger dbos_pg_wake_workers")
        db.execute("checkpoint")
        with OURS.worker(url) as worker:
            options = [f"--client={CONNECTIONS}", f"--transactions={each}", "--protocol=prepared"]
            done = subprocess.run(
                [find_binaries() / "pgbench", *options, "--no-vacuum", "--file=-", url],
                input=TRANSACTION,
                capture_output=True,
                text=True,
            )
            if done.returncode != 0:
                raise BenchmarkFailed(f"pgbench failed: {done.stderr}")
            wait_for(lambda: db.execute(HAS_FINISHED_ANY).fetchone()[0], worker, every=0.1)
        expect("orders and workflows", db.execute(COUNTS).fetchone(), (CONNECTIONS * each,) * 2)
    return float(re.search(r"tps = ([\d.]+)", done.stdout)[1])


PRODUCERS = Workload(
    title="32 connections each insert a row and enqueue in one transaction, beside a live worker",
    unit="transactions/s",
    contenders={
        "wake-ups on": partial(producers, wake_ups=True),
        "wake-ups off": partial(producers, wake_ups=False),
    },
    comparisons=[Comparison("wake-ups on", "wake-ups off", at_least=0.8)],
)

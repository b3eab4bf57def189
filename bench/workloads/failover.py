"""Recovery: how long a killed worker's workflow waits for another worker."""

import random
import time

import psycopg

from bench.harness import OURS, Workload, wait_for

HEARTBEAT_SECONDS = 1


def failover(url: str, scale: float) -> float:
    OURS.enqueue(url, "endless", 1)
    with psycopg.connect(url, autocommit=True) as db, OURS.worker(url) as victim:

        def owner() -> str | None:
            return db.execute("select executor_id from dbos.workflows").fetchone()[0]

        wait_for(owner, victim, every=0.01)
        first_owner = owner()
        with OURS.worker(url) as survivor:
            # A crash may come at any point between the survivor's heartbeats.
            time.sleep(random.uniform(0, HEARTBEAT_SECONDS))
            killed_at = time.monotonic()
            victim.kill()
            wait_for(lambda: owner() not in (first_owner, None), survivor, every=0.01)
            return time.monotonic() - killed_at


FAILOVER = Workload(
    title="from kill -9 of a worker until another has claimed its workflow",
    unit="seconds",
    contenders={"dbos_pg": failover},
    decimals=2,
)

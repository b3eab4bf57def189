"""A node of a Citus cluster beside a plain Postgres, and what the coordinator spends."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import psutil

from bench.harness import OURS, BenchmarkFailed, Comparison, Workload, expect
from bench.workloads.drain import drain
from tests.citus.cluster import MISSING, Cluster, is_installed, servers

DRAIN = partial(drain, OURS, "three_steps_async", 3, 4000)
CALLS = 1000


@contextmanager
def three_nodes() -> Iterator[Cluster]:
    if not is_installed():
        raise BenchmarkFailed(MISSING)
    with servers(4, fsync=True) as started:
        cluster = Cluster(started, "bench")
        cluster.add_spare()
        cluster.query("select rebalance_table_shards(rebalance_strategy => 'by_shard_count')")
        cluster.migrate()
        yield cluster


def on_a_node(_url: str, scale: float) -> float:
    with three_nodes() as cluster:
        return DRAIN(cluster.nodes[0].url(cluster.database), scale)


def on_the_coordinator(_url: str, scale: float) -> dict[str, float]:
    count = math.ceil(CALLS * scale)
    with three_nodes() as cluster, cluster.connect() as db:
        db.execute("select dbos.register_queue('jobs', application => 'shop')")
        backend = psutil.Process(db.info.backend_pid)

        def milliseconds_each(statement: str) -> float:
            before = sum(backend.cpu_times()[:2])
            for number in range(count):
                db.execute(statement, {"tenant": number, "id": f"w{number}"})
            return 1000 * (sum(backend.cpu_times()[:2]) - before) / count

        enqueue = "select dbos.enqueue_for(%(tenant)s, 'job', '[]', 'jobs', %(id)s)"
        spent = {"enqueue": milliseconds_each(enqueue)}
        spent["result"] = milliseconds_each("select dbos.workflow_result(%(id)s)")
        expect("workflows", db.execute("select dbos.count_workflows()").fetchone()[0], count)
        return spent


CITUS_NODE = Workload(
    title="pre-enqueued workflows of three async steps, through one worker process",
    unit="workflows/s",
    contenders={"plain": DRAIN, "node": on_a_node},
    comparisons=[Comparison("node", "plain", at_least=0.8)],
)
CITUS_COORDINATOR = Workload(
    title="the CPU of the coordinator's session, for a call in a transaction of its own",
    unit="ms",
    contenders={"coordinator": on_the_coordinator},
    decimals=2,
)

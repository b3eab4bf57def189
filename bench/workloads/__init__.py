"""The workloads and their sets, by the names that the command line takes."""

from bench.workloads.calls import ENQUEUE, LATENCY
from bench.workloads.children import CHILDREN, PARENTS
from bench.workloads.citus import CITUS_COORDINATOR, CITUS_NODE
from bench.workloads.dashboard import DASHBOARD
from bench.workloads.distant import (
    DELAY,
    DISTANT_DRAIN,
    DISTANT_DRAIN_EMPTY,
    DISTANT_LATENCY,
    DISTANT_LONG,
)
from bench.workloads.drain import DRAIN, DRAIN_EMPTY, LONG
from bench.workloads.failover import FAILOVER
from bench.workloads.growth import LARGE, SNAPSHOT, UNANALYSED
from bench.workloads.idle import IDLE
from bench.workloads.long_lived import LONG_LIVED
from bench.workloads.processes import PROCESSES
from bench.workloads.producers import PRODUCERS
from bench.workloads.runner import GATHER, REPLAY
from bench.workloads.sessions import SESSIONS
from bench.workloads.sql_workflows import DRAIN_SQL
from bench.workloads.steps import STEPS
from bench.workloads.waiting import SLEEPERS, WAKE, WAKE_HISTORY
from bench.workloads.wal import WAL

SETS = {
    "comparison": {
        "drain": DRAIN,
        "drain-empty": DRAIN_EMPTY,
        "long": LONG,
        "latency": LATENCY,
        "enqueue": ENQUEUE,
        "wal": WAL,
        "wake-history": WAKE_HISTORY,
        "idle": IDLE,
    },
    "distant": {
        "delay": DELAY,
        "distant-drain": DISTANT_DRAIN,
        "distant-drain-empty": DISTANT_DRAIN_EMPTY,
        "distant-long": DISTANT_LONG,
        "distant-latency": DISTANT_LATENCY,
    },
    "growth": {
        "processes": PROCESSES,
        "producers": PRODUCERS,
        "unanalysed": UNANALYSED,
        "steps": STEPS,
        "snapshot": SNAPSHOT,
        "large": LARGE,
        "long_lived": LONG_LIVED,
        "dashboard": DASHBOARD,
    },
    "features": {
        "failover": FAILOVER,
        "children": CHILDREN,
        "parents": PARENTS,
        "sleepers": SLEEPERS,
        "wake": WAKE,
        "sessions": SESSIONS,
        "drain-sql": DRAIN_SQL,
    },
    "citus": {
        "citus-node": CITUS_NODE,
        "citus-coordinator": CITUS_COORDINATOR,
    },
    "runner": {
        "replay": REPLAY,
        "gather": GATHER,
    },
}
WORKLOADS = {name: workload for members in SETS.values() for name, workload in members.items()}

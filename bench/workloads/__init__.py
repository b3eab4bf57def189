"""The workloads and their sets, by the names that the command line takes."""

from bench.workloads.calls import ENQUEUE, LATENCY
from bench.workloads.children import CHILDREN, PARENTS
from bench.workloads.citus import CITUS_COORDINATOR, CITUS_NODE
from bench.workloads.dashboard import DASHBOARD
from bench.workloads.drain import DRAIN, DRAIN_EMPTY, LONG
from bench.workloads.failover import FAILOVER
from bench.workloads.growth import LARGE, SNAPSHOT, UNANALYSED
from bench.workloads.idle import IDLE
from bench.workloads.long_lived import LONG_LIVED
from bench.workloads.producers import PRODUCERS
from bench.workloads.runner import DRAIN_RELEASED, GATHER, REPLAY
from bench.workloads.sessions import SESSIONS
from bench.workloads.sql_workflows import DRAIN_SQL
from bench.workloads.steps import STEPS
from bench.workloads.waiting import SLEEPERS, WAKE

SETS = {
    "comparison": {
        "drain": DRAIN,
        "drain-empty": DRAIN_EMPTY,
        "long": LONG,
        "latency": LATENCY,
        "enqueue": ENQUEUE,
        "idle": IDLE,
    },
    "growth": {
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
        "drain-released": DRAIN_RELEASED,
        "replay": REPLAY,
        "gather": GATHER,
    },
}
WORKLOADS = {name: workload for members in SETS.values() for name, workload in members.items()}

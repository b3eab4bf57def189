"""The workloads, by the names that the command line takes."""

from bench.workloads.children import CHILDREN, PARENTS
from bench.workloads.drain import DRAIN
from bench.workloads.failover import FAILOVER
from bench.workloads.waiting import SLEEPERS, WAKE

WORKLOADS = {
    "drain": DRAIN,
    "failover": FAILOVER,
    "children": CHILDREN,
    "parents": PARENTS,
    "sleepers": SLEEPERS,
    "wake": WAKE,
}

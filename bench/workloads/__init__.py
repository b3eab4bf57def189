"""The workloads, by the names that the command line takes."""

from bench.workloads.drain import DRAIN
from bench.workloads.failover import FAILOVER

WORKLOADS = {"drain": DRAIN, "failover": FAILOVER}

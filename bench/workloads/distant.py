"""The main comparisons again, with a millisecond of delay each way to the database."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from bench.distance import distant, round_trip_seconds
from bench.harness import Comparison, Measure, Workload
from bench.workloads.calls import LATENCY
from bench.workloads.drain import DRAIN, DRAIN_EMPTY, LONG


def at_a_distance(workload: Workload, share: float = 1) -> Workload:
    """With this share of the work. The targets are for a database nearby, so it has none."""

    def measure(nearby: Measure, url: str, scale: float) -> float | Mapping[str, float]:
        with distant(url) as distant_url:
            return nearby(distant_url, scale * share)

    return replace(
        workload,
        title=f"1 ms from the database: {workload.title}",
        contenders={name: partial(measure, each) for name, each in workload.contenders.items()},
        comparisons=[Comparison(each.subject, each.baseline) for each in workload.comparisons],
    )


def added_delay(url: str, scale: float) -> float:
    with distant(url) as distant_url:
        return (round_trip_seconds(distant_url) - round_trip_seconds(url)) / 2 * 1000


DELAY = Workload(
    title="the delay that the proxy really adds to an empty query",
    unit="ms each way",
    contenders={"proxy": added_delay},
    decimals=2,
)
DISTANT_DRAIN = at_a_distance(DRAIN)
DISTANT_DRAIN_EMPTY = at_a_distance(DRAIN_EMPTY)
DISTANT_LONG = at_a_distance(LONG, share=0.3)
DISTANT_LATENCY = at_a_distance(LATENCY)

"""Prometheus's text format. All is read from the database, so every dashboard says the same."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta
from itertools import chain

from starlette.responses import Response

from dbos_pg.ui.requests import Visit
from dbos_pg.ui.store import Row, Store

Labels = Mapping[str, str | None]
Sample = tuple[Labels, float]
# From a bucket's upper bound in milliseconds to the count and the sum of its durations.
Histogram = Mapping[str, tuple[int, int]]

# From 5 ms to 28 hours. Each is also a bound in dbos._bucket_bounds, so the counts are exact.
BOUNDS_MS = (
    *(5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 25_000, 50_000, 100_000),
    *(250_000, 500_000, 1_000_000, 2_500_000, 10_000_000, 100_000_000),
)
_BOUND_LABELS = [(bound, f"{bound / 1000:g}") for bound in BOUNDS_MS]
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def metrics(_visit: Visit, store: Store) -> Response:
    gauges = (line for gauge in _gauges(store) for line in _lines("gauge", *gauge))
    text = "".join(f"{line}\n" for line in chain(gauges, _timings(store)))
    return Response(text, media_type="text/plain; version=0.0.4")


def _gauges(store: Store) -> Iterator[tuple[str, str, list[Sample]]]:
    queues = store.query("select * from dbos.queue_stats")
    states = ("enqueued", "delayed", "running", "suspended")
    yield (
        "workflows",
        "Unfinished workflows.",
        [
            ({"queue": q.name, "state": state}, getattr(q, state))
            for q in queues
            for state in states
        ],
    )
    yield (
        "queue_oldest_wait_seconds",
        "The age of the oldest enqueued workflow.",
        [({"queue": q.name}, (q.oldest_wait or timedelta()).total_seconds()) for q in queues],
    )
    yield (
        "queue_paused",
        "1 if the queue is paused.",
        [({"queue": q.name}, int(q.is_paused)) for q in queues],
    )

    [recent] = store.call("list_activity", period=timedelta(minutes=1), buckets=1)
    events = ("created", "succeeded", "failed", "cancelled")
    yield (
        "workflows_last_minute",
        "Workflows created or ended in the last minute.",
        [({"event": event}, getattr(recent, event)) for event in events],
    )

    workers = store.query(
        "select application, version, count(*) filter (where is_alive) as alive"
        " from dbos.workers group by application, version"
    )
    yield (
        "workers",
        "Live workers.",
        [({"application": w.application, "version": w.version}, w.alive) for w in workers],
    )

    problems = store.query(
        "select problem, sum(coalesce(workflows, 1)) as affected"
        " from dbos.problems group by problem"
    )
    yield (
        "problems",
        "Workflows and other things that need a person.",
        [({"problem": p.problem}, p.affected) for p in problems],
    )

    coverage = store.query("select behind_by from dbos.timing_coverage")
    yield (
        "timings_behind_seconds",
        "How far the counters and histograms are behind the present.",
        [({}, row.behind_by.total_seconds()) for row in coverage],
    )


def _timings(store: Store) -> Iterator[str]:
    totals = store.query("select * from dbos.timing_totals order by name")
    workflows = [row for row in totals if row.kind == "workflow"]
    steps = [row for row in totals if row.kind == "step"]
    yield from _lines(
        "counter",
        "workflow_ends_total",
        "Workflows that have ended. A parked one counts as failed.",
        _ends(workflows, "succeeded", "failed", "cancelled"),
    )
    yield from _histograms(
        "workflow_queue_wait_seconds",
        "The wait on a queue of workflows that have ended.",
        (({"workflow": row.name}, row.waits) for row in workflows),
    )
    yield from _histograms(
        "workflow_run_seconds",
        "From a workflow's start to its end, sleeps and waits included.",
        (({"workflow": row.name}, row.runs) for row in workflows),
    )
    yield from _lines(
        "counter",
        "step_ends_total",
        "Steps that have been recorded, after any retries.",
        _ends(steps, "succeeded", "failed"),
    )
    yield from _histograms(
        "step_run_seconds",
        "From a step's start to its end.",
        (({"step": row.name}, row.runs) for row in steps),
    )


def _ends(totals: Iterable[Row], *outcomes: str) -> Iterator[Sample]:
    for row in totals:
        for outcome in outcomes:
            yield {row.kind: row.name, "outcome": outcome}, getattr(row, outcome)


def _histograms(
    name: str, description: str, histograms: Iterable[tuple[Labels, Histogram]]
) -> Iterator[str]:
    yield from _lines("histogram", name, description, ())
    for labels, histogram in histograms:
        pairs, count = _pairs(labels), 0
        left = sorted(((int(bound), each[0]) for bound, each in histogram.items()), reverse=True)
        for bound, shown in _BOUND_LABELS:
            while left and left[-1][0] <= bound:
                count += left.pop()[1]
            yield f'dbos_{name}_bucket{{{pairs},le="{shown}"}} {count}'
        count += sum(amount for _bound, amount in left)
        yield f'dbos_{name}_bucket{{{pairs},le="+Inf"}} {count}'
        yield f"dbos_{name}_sum{{{pairs}}} {sum(ms for _count, ms in histogram.values()) / 1000}"
        yield f"dbos_{name}_count{{{pairs}}} {count}"


def _lines(type: str, name: str, description: str, samples: Iterable[Sample]) -> Iterator[str]:
    yield f"# HELP dbos_{name} {description}"
    yield f"# TYPE dbos_{name} {type}"
    for labels, value in samples:
        yield f"dbos_{name}{{{_pairs(labels)}}} {value}" if labels else f"dbos_{name} {value}"


def _pairs(labels: Labels) -> str:
    return ",".join(f'{name}="{(text or "").translate(_ESCAPES)}"' for name, text in labels.items())

"""Where the time goes: ends, failures, queue wait and run time by name."""

from collections.abc import Collection
from datetime import timedelta

from starlette.responses import Response

from dbos_pg.errors import InvalidArgument
from dbos_pg.ui.requests import Visit
from dbos_pg.ui.store import Store

PERIODS = {
    "15m": timedelta(minutes=15),
    "1h": timedelta(hours=1),
    "6h": timedelta(hours=6),
    "24h": timedelta(hours=24),
    "7d": timedelta(days=7),
    "30d": timedelta(days=30),
}
HEADINGS = {
    "name": "Name",
    "ended": "Ended",
    "failure_rate": "Failed",
    "wait_median": "Median wait",
    "wait_p95": "95% wait",
    "run_median": "Median run",
    "run_p95": "95% run",
    "run_total": "Total run",
}
LONGEST_USUAL_LAG = timedelta(minutes=1)


def timings(visit: Visit, store: Store) -> Response:
    period = _choice(visit, "period", PERIODS) or "1h"
    order = _choice(visit, "sort", HEADINGS) or "run_total"
    rows = store.call("list_timings", period=PERIODS[period])
    rows.sort(
        key=lambda row: (getattr(row, order) is not None, getattr(row, order)),
        reverse=order != "name",
    )
    [coverage] = store.query("select * from dbos.timing_coverage")
    return visit.page(
        "timings",
        period=period,
        periods=PERIODS,
        order=order,
        headings=HEADINGS,
        rows=rows,
        coverage=coverage,
        is_behind=coverage.behind_by > LONGEST_USUAL_LAG,
    )


def _choice(visit: Visit, name: str, choices: Collection[str]) -> str | None:
    choice = visit.typed(name)
    if choice is not None and choice not in choices:
        raise InvalidArgument(f"{name} must be one of {', '.join(choices)}")
    return choice

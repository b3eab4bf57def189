"""Where the time goes: ends, failures, queue wait and run time by name."""

from datetime import timedelta

from starlette.responses import Response

from dbos_pg.ui import filters
from dbos_pg.ui.requests import Visit
from dbos_pg.ui.store import Store

PERIODS = filters.PERIODS | {"30d": timedelta(days=30)}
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
    period = visit.choice("period", PERIODS) or "1h"
    order = visit.choice("sort", HEADINGS) or "run_total"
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

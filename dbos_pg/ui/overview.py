"""The first page: what needs a person, and then how things are going."""

from starlette.responses import Response

from dbos_pg.ui import plots
from dbos_pg.ui.filters import PERIODS
from dbos_pg.ui.requests import Visit
from dbos_pg.ui.store import Store
from dbos_pg.ui.workflow_list import with_forks

MAX_PROBLEMS = 20
BUCKETS = 60


def overview(visit: Visit, store: Store) -> Response:
    period = visit.choice("period", PERIODS) or "1h"
    buckets = store.call("list_activity", period=PERIODS[period], buckets=BUCKETS)
    [unfinished] = store.query(
        "select coalesce(sum(enqueued), 0) as enqueued, coalesce(sum(running), 0) as running,"
        " coalesce(sum(suspended + delayed), 0) as waiting,"
        " (select count(*) from dbos.workers where is_alive) as workers from dbos.queue_stats"
    )
    failed = store.call("list_latest_errors", max_rows=6)
    first = buckets[0].starts_at
    return visit.page(
        "overview",
        period=period,
        periods=PERIODS,
        bucket=PERIODS[period] / BUCKETS,
        buckets=buckets,
        # The very span that the tiles count, so that their links open those rows at any later time.
        ended={
            "ended_after": first.isoformat(),
            "ended_before": (first + PERIODS[period]).isoformat(),
        },
        unfinished=unfinished,
        throughput=plots.stacked(buckets, "succeeded", "failed", "cancelled"),
        backlog=plots.stacked(buckets, "backlog"),
        failures=plots.stacked(buckets, "failed"),
        problems=store.query(
            "select *, count(*) over () as total from dbos.problems"
            " order by workflows desc, subject limit %s",
            MAX_PROBLEMS,
        ),
        failed=failed,
        forked=with_forks(store, failed),
    )

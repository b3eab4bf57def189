"""How long each page of the dashboard takes, with a week of heavy traffic stored."""

import math
import time
from statistics import median

import psycopg
from starlette.testclient import TestClient

from bench import backlog
from bench.harness import Comparison, Workload, expect
from dbos_pg.ui import create_app

WORKFLOWS, WAITING, STEPS, CHILDREN = 5_000_000, 20_000, 100_000, 10_000
WEEK_MS = 7 * 86_400_000
PAGES = [
    "/",
    "/?period=24h",
    "/?period=7d",
    "/workflows",
    "/workflows?status=success&period=7d",
    "/workflows?status=error&error=card+declined",
    "/workflows?state=waiting",
    "/workflows?name=nobody",
    "/workflows?attributes=customer=c42",
    "/workflows?q=long",
    "/workflows?parent=wide",
    "/failures",
    "/failures?period=7d",
    "/bulk?action=retry&status=error",
    "/timings?period=7d",
    "/workflow?id=long",
    "/workflow?id=long&start=99000",
    "/workflow?id=wide",
    "/talk?id=long",
    "/start",
    "/queues",
    "/workers",
    "/schedules",
    "/audit",
    "/metrics",
]
# One in a hundred has failed, for one of three causes.
FAILURES = """
    with failed as (
        update dbos.workflow_status
        set status = 'ERROR',
            attributes = jsonb_build_object('customer', 'c' || arrival / 100 % 1000)
        where status = 'SUCCESS' and arrival % 100 = 0
        returning workflow_uuid, arrival
    )
    update dbos.workflow_output as ended
    set output = null, error = json_build_object('name', 'Refused', 'message', format(
        '%s for order %s', (array['card declined', 'no stock', 'timed out'])[1 + arrival % 3],
        arrival
    ))
    from failed where ended.workflow_uuid = failed.workflow_uuid
"""
LARGE_RUNS = f"""
    insert into dbos.workflow_status (workflow_uuid, name, status)
    values ('long', 'import', 'PENDING'), ('wide', 'fan_out', 'PENDING');
    insert into dbos.workflow_status (workflow_uuid, name, status, parent_workflow_id, completed_at)
    select 'wide-' || n, 'part', 'SUCCESS', 'wide', dbos._now_ms()
    from generate_series(0, {CHILDREN - 1}) as n;
    insert into dbos.operation_outputs (
        workflow_uuid, function_id, function_name, output, child_workflow_id,
        started_at_epoch_ms, completed_at_epoch_ms
    )
    select run.id, n, 'part', n, run.prefix || n, dbos._now_ms() - run.size + n, dbos._now_ms()
    from (values ('long', {STEPS}, null), ('wide', {CHILDREN}, 'wide-')) as run (id, size, prefix)
    cross join generate_series(0, run.size - 1) as n;
"""


def fill(url: str, scale: float) -> None:
    total, waiting = math.ceil(WORKFLOWS * scale), math.ceil(WAITING * scale)
    with psycopg.connect(url, autocommit=True) as db:
        backlog.load(db, url, total - waiting, waiting, pace=WEEK_MS // total)
        db.execute(FAILURES)
        db.execute(LARGE_RUNS)
        db.execute("analyze")
        # What live workers would have done as the failures came.
        while db.execute("select dbos._sweep_causes(dbos._now_ms())").fetchone()[0]:
            pass
        db.execute("vacuum analyze")


def time_pages(url: str) -> dict[str, float]:
    client = TestClient(create_app(url), "http://localhost", client=("127.0.0.1", 1))

    def milliseconds(path: str) -> float:
        began = time.perf_counter()
        expect(f"the status of {path}", client.get(path).status_code, 200)
        return 1000 * (time.perf_counter() - began)

    return {path: median(milliseconds(path) for _ in range(3)) for path in PAGES}


def pages(url: str, scale: float) -> dict[str, float]:
    fill(url, scale)
    return time_pages(url)


DASHBOARD = Workload(
    title="each page, with five million workflows of three steps over a week",
    unit="ms",
    contenders={"page": pages},
    comparisons=[Comparison(f"page, {path}", None, at_most=1000) for path in PAGES],
)

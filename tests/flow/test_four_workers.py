"""Limits hold across processes, by a record that owes nothing to the engine."""

import json
from itertools import accumulate

from tests.flow.helpers import at_minute
from tests.sql.engine import call, rows
from tests.support import wait_until
from tests.support.processes import DBOS_PG

WORKERS = ("w", "x", "y", "z")


def most_at_once(entries):
    return max(accumulate(1 if entry.event == "enter" else -1 for entry in entries))


def test_no_limit_is_exceeded(db, ledger, spawn_worker):
    def fill(queue, group, count, **options):
        arguments = [json.dumps([group])] * count
        return call(db, "enqueue_many", "job", arguments, queue, **options)

    def entries(*groups, **wanted):
        return [entry for entry in ledger.entries(**wanted) if entry.detail in groups]

    def wait_for(event, count, *groups):
        wait_until(lambda: len(entries(*groups, event=event)) >= count)

    for name in WORKERS:
        ledger.hold(name, "enter")
        spawn_worker(name, (*DBOS_PG, "worker", "tests.flow.limited_app:app"))
    wait_until(lambda: len(rows(db, "select from dbos.worker_leases")) == len(WORKERS))
    call(db, "register_queue", "shared", concurrency=3)
    call(db, "register_queue", "each", worker_concurrency=1)
    call(db, "register_queue", "tenants", concurrency=2, partition_concurrency=1)
    call(db, "register_queue", "metered", rate_limit=5, rate_period="1 h")
    with db.transaction():
        fill("shared", "shared", 24)
        fill("each", "each", 16)
        fill("metered", "metered", 20)
        orders = {key: fill("tenants", key, 6, partition_key=key) for key in "abc"}

    # Every limit is reached before any slot is freed.
    wait_until(lambda: len(ledger.entries()) >= 3 + 4 + 2 + 5)
    ledger.release()
    wait_for("leave", 24 + 16 + 18, "shared", "each", *"abc")

    assert most_at_once(entries("shared")) == 3
    assert [most_at_once(entries("each", worker=name)) for name in WORKERS] == [1] * 4
    assert most_at_once(entries(*"abc")) == 2
    for key, order in orders.items():
        assert most_at_once(entries(key)) == 1
        assert [(entry.workflow_id,) for entry in entries(key, event="enter")] == order

    # The clock moves a window at a time, so a slow process cannot blur which one a start is in.
    for window in range(1, 4):
        wait_for("leave", 5 * window, "metered")
        assert len(entries("metered", event="enter")) == 5 * window
        at_minute(db, 61 * window)
    wait_for("leave", 20, "metered")

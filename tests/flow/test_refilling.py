"""A worker fills a slot that it frees without waiting for a poll."""

import dbos_pg as dbos
from dbos_pg.worker import dispatcher
from tests.sql.engine import call, enqueue


def test_unloading_and_finishing_each_start_the_next_workflow(app, db, monkeypatch):
    # With no polls and no notifications, only the worker itself can prompt a claim.
    monkeypatch.setattr(dispatcher, "FIRST_PAUSE_SECONDS", 3600)
    db.execute("""
        create or replace function dbos._claim_again_in_ms(
            p_worker dbos.worker_leases, p_now bigint
        ) returns bigint return 3600000;
        create or replace function dbos._wake_workers() returns void language sql as ''
    """)

    @app.workflow(name="job")
    def job(seconds):
        if seconds:
            dbos.sleep(seconds)
        return "done"

    call(db, "register_queue", "jobs", worker_concurrency=1)
    *_, last = [enqueue(db, args=f"[{seconds}]") for seconds in (3600, 3600, 0, 0, 0)]
    app.launch()
    assert app.retrieve_workflow(last).result(timeout=30) == "done"

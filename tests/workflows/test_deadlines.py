from datetime import timedelta

import pytest

import dbos_pg as dbos
from tests.support import wait_until
from tests.support.clock import set_clock_offset
from tests.workflows.helpers import column, count_workflows, wait_for_status

HOUR = timedelta(hours=1)


@pytest.mark.parametrize("minutes", [-1, 1])
def test_deadlines_are_on_the_databases_clock(app, db, gate, echo, minutes):
    set_clock_offset(db, timedelta(minutes=minutes))

    @app.workflow
    async def stuck():
        await gate.enter_async()

    with app:
        in_time = echo.options(timeout=30).start("done")
        assert in_time.result() == "done"
        assert in_time.status().deadline == in_time.status().created_at + timedelta(seconds=30)

        late = stuck.options(timeout=0.1).start()
        with pytest.raises(dbos.WorkflowCancelled, match="deadline"):
            late.result(timeout=20)
        status = late.status()
    assert status.status == "CANCELLED"
    assert status.completed_at >= status.deadline


def test_a_queued_budget_starts_at_the_first_claim_and_survives_recovery(app, db, crash_once):
    deadlines = []
    app.queue("orders")

    @app.workflow
    def checkout():
        deadlines.extend(column(db, "select deadline from dbos.workflows"))
        crash_once()

    with app:
        handle = checkout.options(queue="orders", timeout=HOUR, delay=2 * HOUR).start()
        assert handle.status().deadline is None
        set_clock_offset(db, 2 * HOUR)
        handle.result()
        assert deadlines == [handle.status().started_at + HOUR] * 2


def test_an_async_body_is_stopped_in_the_middle_of_a_step(app, db, gate):
    stopped = []

    @dbos.step
    async def stuck():
        try:
            await gate.enter_async()
        finally:
            stopped.append("step")

    @app.workflow
    async def checkout():
        try:
            await stuck()
        finally:
            stopped.append("body")

    with app:
        handle = checkout.options(timeout=HOUR).start()
        gate.wait_for_arrivals()
        set_clock_offset(db, HOUR)
        with pytest.raises(dbos.WorkflowCancelled):
            handle.result()
        wait_until(lambda: sorted(stopped) == ["body", "step"])
    assert column(db, "select name from dbos.steps") == []


def test_callers_hear_at_once_and_a_sync_body_stops_at_its_next_call(app, db, gate):
    ran = []
    app.queue("orders")

    @app.workflow
    def checkout():
        try:
            gate.enter()
            dbos.run_step("charge", ran.append, "charge")
        finally:
            ran.append("ended")

    with app:
        handle = checkout.options(queue="orders", timeout=HOUR).start()
        gate.wait_for_arrivals()
        set_clock_offset(db, HOUR)
        with pytest.raises(dbos.WorkflowCancelled):
            handle.result()
        gate.open()
        assert wait_until(lambda: ran) == ["ended"]
    query = "select status, owner_xid, queue_name from dbos.workflow_status"
    assert db.execute(query).fetchall() == [("CANCELLED", None, None)]


def test_a_run_times_its_own_deadline(app, db, gate):
    db.execute("""
        create or replace function dbos.sweep_deadlines(
            application text, batch_size integer default 1000
        ) returns integer language sql as 'select 0'""")

    @app.workflow
    def stuck():
        gate.enter()

    with app:
        with pytest.raises(dbos.WorkflowCancelled):
            stuck.options(timeout=0.3).start().result(timeout=20)
        gate.open()


def test_an_outcome_recorded_first_stands(app, db, echo):
    with app:
        handle = echo.options(timeout=HOUR).start("done")
        handle.result()
        set_clock_offset(db, 2 * HOUR)
        db.execute("select dbos.sweep_deadlines('shop')")
        assert handle.result() == app.retrieve_workflow(handle.workflow_id).result() == "done"


def test_the_sweep_survives_a_failed_pass_and_a_relaunch(app, db, client):
    app.launch()
    app.shutdown()
    db.execute("""
        create sequence passes;
        create function fail_once() returns trigger language plpgsql as $$ begin
            if nextval('public.passes') = 1 then raise 'disk full'; end if;
            return new;
        end $$;
        create trigger fail_once before update on dbos.workflow_status
        for each row execute function fail_once()""")
    for application in ("shop", None, "other"):
        db.execute(
            """select dbos.enqueue_workflow('unserved', 'nowhere', workflow_id => %s,
                deadline_epoch_ms => 1, application_name => %s)""",
            [str(application), application],
        )
    with app:
        for workflow_id in ("shop", "None"):
            wait_for_status(client.retrieve_workflow(workflow_id), "CANCELLED")
    assert client.retrieve_workflow("other").status().status == "ENQUEUED"


def test_a_budget_that_does_not_fit_is_refused(app, db, echo):
    with app:
        for timeout in (2**63, 1e300, 10**400, float("inf"), float("nan"), -1, "1h"):
            with pytest.raises(dbos.InvalidArgument, match="timeout"):
                echo.options(timeout=timeout).start()
    assert count_workflows(db) == 0


def test_a_budget_that_overflows_gives_the_largest_deadline(app, db, echo):
    with app:
        for queue in (None, "orders"):
            handle = echo.options(timeout=(2**63 - 1) // 1000 - 10, queue=queue).start("done")
            assert handle.result(timeout=timedelta.max) == "done"
            assert handle.status().status == "SUCCESS"
    assert column(db, "select deadline::text from dbos.workflows") == ["infinity"] * 2

"""A large retry, as a DBA does it after an outage."""

import json
from datetime import timedelta

from tests.sql.engine import Worker, call, item, rows
from tests.support.clock import set_clock_offset

ERROR = json.dumps({"name": "ValueError", "message": "declined"})


def test_one_statement_retries_10000_failures_under_the_rate_limit(db, worker):
    worker = Worker(db, "patient", lease="1 hour")
    db.execute(
        """with failed as (
            insert into dbos.workflow_status (
                workflow_uuid, status, name, queue_name, application_name, completed_at
            )
            select generate_series(1, 10000), 'ERROR', 'job', 'jobs', 'shop', dbos._now_ms()
            returning workflow_uuid
        ), outcomes as (
            insert into dbos.workflow_output (workflow_uuid, error)
            select workflow_uuid, %(error)s from failed
        )
        insert into dbos.operation_outputs (workflow_uuid, function_id, output, error)
        select workflow_uuid, step.*
        from failed, (values (0, '1', null), (1, null, %(error)s)) as step""",
        {"error": ERROR},
    )
    call(db, "update_queue", "jobs", rate_limit=500, rate_period="1 hour")

    assert rows(
        db,
        """select outcome, count(*) from dbos.retry_workflows(array(
            select workflow_id from dbos.workflows
            where status = 'ERROR' and completed_at > now() - interval '12 hours'
        )) group by 1""",
    ) == [("retried", 10000)]

    assert rows(db, "select step_id, count(*) from dbos.steps group by 1") == [(0, 10000)]
    for window in (1, 2):
        runs = worker.claim(1000)
        assert len(runs) == 500
        call(db, "finish_workflows", [item(run, output="1") for run in runs])
        assert worker.claim(1000) == []
        set_clock_offset(db, timedelta(hours=2 * window))

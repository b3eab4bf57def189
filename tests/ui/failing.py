"""Failures, as our workers and as official SDKs write them."""

import json

from tests.sql.engine import call, insert, item

DAY_MS = 86_400_000


def error(message, name="Down"):
    return json.dumps({"name": name, "message": message})


def fail(worker, db, workflow_id, message, step="charge", **options):
    run = worker.take(workflow_id, **options)
    call(db, "checkpoint_steps", [item(run, step_id=0, name=step, error=error(message))])
    worker.finish(run, error=error(message), failed_step_id=0, aftermath_step_id=1)


def insert_failure(db, workflow_id, stored, **columns):
    insert(db, workflow_id, **{"status": "ERROR", "error": stored} | columns)


def insert_ended(db, count, status="SUCCESS", prefix="w", name="job"):
    """Workflow n is created n seconds into 1970, and ends a day later."""
    db.execute(
        "insert into dbos.workflow_status"
        " (workflow_uuid, name, status, created_at, completed_at, updated_at, error)"
        " select %s || n, %s, %s, n * 1000::bigint, n * 1000::bigint + %s, n, %s"
        " from generate_series(1, %s) as n",
        [prefix, name, status, DAY_MS, error("no courier") if status == "ERROR" else None, count],
    )


def become_reader(db):
    role = f"reader_{db.info.dbname}"
    db.execute(f"create role {role}")
    db.execute("select dbos.grant_access(%s, 'reader')", [role])
    db.execute(f"alter database {db.info.dbname} set role = {role}")

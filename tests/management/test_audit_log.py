"""Who changed what."""

import json
import uuid
from datetime import timedelta

import psycopg
import pytest

import dbos_pg as dbos
from dbos_pg.testing import Clock
from tests.sql.engine import Worker, call, refused, rows
from tests.support.processes import DBOS_PG

FAILED = '{"name": "Oops", "message": ""}'


def logged(db, function, *args, **named):
    """The entries of one call."""
    [(last,)] = rows(db, "select coalesce(max(entry_id), 0) from dbos.audit_log")
    call(db, function, *args, **named)
    query = (
        "select action, subject, detail from dbos.audit_log where entry_id > %s order by entry_id"
    )
    return [tuple(row) for row in rows(db, query, last)]


def test_each_change_to_a_workflow_and_nothing_that_changes_none(db):
    worker = Worker(db, "worker")
    worker.finish(worker.take("w", queue_name=None), error=FAILED)
    assert rows(db, "table dbos.audit_log") == []
    assert logged(db, "cancel_workflows", ["w", "absent"]) == []
    assert logged(db, "retry_workflow", "w", force=True) == [("retry", "w", {"force": True})]
    assert logged(db, "request_cancel", "w", "1 min") == [("cancel", "w", {"grace": "1 minute"})]
    assert logged(db, "cancel_workflow", "w") == [("cancel", "w", None)]
    assert logged(db, "rewind_workflow", "w") == [("rewind", "w", {"start_step": 0})]
    assert logged(db, "resume_workflow", "w", only_stopped=True) == []
    assert logged(db, "resume_workflow", "w") == [("resume", "w", None)]
    forked = [("fork", "w", {"start_step": 0, "fork_id": "f"})]
    assert [logged(db, "fork_workflow", "w", 0, "f") for _ in range(2)] == [forked, []]
    assert logged(db, "update_workflow_attributes", "w", {"email": "ada@example.com"}) == [
        ("update_attributes", "w", {"keys": ["email"], "merge": False})
    ]
    with db.transaction(force_rollback=True):
        call(db, "delete_workflow", "f")
    deleted = ("delete", "f", {"name": "job", "status": "ENQUEUED"})
    assert logged(db, "delete_workflow", "f") == [deleted]
    assert len(call(db, "list_audit_log", "f")) == 1


def test_every_function_of_an_operator_is_audited(db):
    sources = dict(
        rows(db, "select proname, prosrc from pg_proc where pronamespace = 'dbos'::regnamespace")
    )
    audited = {name for name, source in sources.items() if "dbos._audit(" in source}
    # Triggers watch these tables.
    audited |= {"_set_paused", "update_queue", "delete_queue"}
    audited |= {"_store_schedule", "_set_schedule_status", "delete_schedule"}
    audited |= {name for name in sources if any(f"dbos.{it}(" in sources[name] for it in audited)}
    # The first two call the functions above for each workflow, and the last changes nothing.
    audited |= {"advance_bulk_action", "run_bulk_action", "lock_if_unchanged"}
    changing = rows(
        db,
        """select proname from dbos._listed_routines(), pg_proc
        where oid = signature and level in ('operator', 'owner')
            and prorettype <> 'trigger'::regtype""",
    )
    assert [name for (name,) in changing if name not in audited] == []


def test_settings_whoever_changes_them(db, app):
    @app.workflow
    def tick(when, context): ...

    app.queue("jobs", concurrency=2)
    app.schedule("often", tick, "* * * * * *")
    app.launch()
    before = app.list_audit_log()
    app.shutdown()
    app.launch()
    app.retrieve_workflow(app.trigger_schedule("often")).result(30)
    assert [each.action for each in app.list_audit_log()[: -len(before)]] == ["trigger"]

    changed = [("update", "jobs", {"concurrency": [2, None]})]
    assert logged(db, "update_queue", "jobs", concurrency=None) == changed
    assert logged(db, "pause_queue", "jobs") == [("pause", "jobs", None)]
    # As an official client does.
    db.execute("update dbos.workflow_schedules set status = 'PAUSED'")
    [latest] = app.list_audit_log("often", max_rows=1)
    assert (latest.action, latest.subject_kind) == ("pause", "schedule")
    assert app.list_audit_log("often", before_id=latest.entry_id)[0].action == "trigger"


def test_it_names_the_caller_who_cannot_change_it(db, connect, database_url, spawn):
    role = f"operator_{uuid.uuid4().hex}"
    db.execute(f"create role {role}; select dbos.grant_access('{role}', 'worker')")
    operator = connect(application_name="back office")
    operator.execute(f"set role {role}; set dbos.actor = 'ada'")
    call(operator, "register_queue", "jobs")
    for statement in (
        "delete from dbos.audit_log",
        "update dbos.audit_entries set actor = 'bob'",
        "truncate dbos.audit_entries",
        "update dbos.audit_retention set keep_ms = 0",
        "select dbos._audit('cancel', 'workflow', '{w}')",
        "select dbos.set_audit_retention('1 day')",
    ):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            operator.execute(statement)

    command = spawn(
        *DBOS_PG, "audit-log", "jobs", "--json", env={"DBOS_DATABASE_URL": database_url}
    )
    assert command.wait(60) == 0
    [entry] = json.loads(command.output)
    who = [entry[key] for key in ("role_name", "login_name", "actor", "client")]
    assert who == [role, db.info.user, "ada", "back office"]


def test_it_has_a_retention_of_its_own(db, database_url):
    call(db, "set_retention", "1 hour")
    with refused(db, "a day or more"):
        call(db, "set_audit_retention", "30")
    with dbos.Client(database_url) as client:
        client.set_audit_retention(timedelta(days=30))
    for days, left in ((29, 2), (2, 0)):
        Clock(db).advance(timedelta(days=days))
        call(db, "keep_house", "shop")
        assert len(call(db, "list_audit_log")) == left

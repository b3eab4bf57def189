from datetime import timedelta

from tests.inspect.names import APP, ID, JOB, KEY, QUEUE, enqueue, suspend, take
from tests.sql.engine import age_lease, call, insert, rows
from tests.support.clock import set_clock_offset

VIEWS = ["workflows", "steps", "queue_stats", "workers", "schedules", "catalog", "problems"]
VIEWS += ["forgotten_steps"]
PAYLOADS = ["", "gASV", '"\\u0000"', '"\\ud800"', "NaN", "1e999999", "[" * 100_000, "{", KEY]


def test_everything_public_has_a_comment(db):
    assert not rows(
        db,
        """select proname from pg_proc
        where pronamespace = 'dbos'::regnamespace and proname !~ '^_'
            and obj_description(oid, 'pg_proc') is null
        union all
        select relname from pg_class
        where relnamespace = 'dbos'::regnamespace and relkind in ('r', 'v')
            and obj_description(oid, 'pg_class') is null
        union all
        select relname || '.' || attname from pg_class join pg_attribute on attrelid = oid
        where relnamespace = 'dbos'::regnamespace and relkind = 'v'
            and col_description(oid, attnum) is null""",
    )


def test_no_stored_value_breaks_a_view(db, worker):
    for number, payload in enumerate(PAYLOADS):
        edge = (2**63 - 1) * (-1) ** number
        times = {"created_at": edge, "completed_at": -edge, "workflow_timeout_ms": edge}
        insert(db, str(number), inputs=payload, output=payload, error=payload, **times)
        db.execute(
            "insert into dbos.operation_outputs values (%s, 0, '', %s, %s, null, %s, %s)",
            [str(number), payload, payload, edge, -edge],
        )
        db.execute(
            """insert into dbos.workflow_schedules
                (schedule_id, schedule_name, workflow_name, schedule, context, last_fired_at)
            values (%(n)s, %(n)s, 'job', '', %(p)s, %(p)s)""",
            {"n": str(number), "p": payload},
        )
        db.execute(
            "insert into dbos.workflow_types values (%s, '', '', 'a', '', %s, %s)",
            [str(number), payload, payload],
        )
        assert call(db, "explain_workflow", str(number))
        assert rows(db, "select shown::text from dbos.explain_steps(%s) as shown", str(number))
        call(db, "_keep_forgotten", str(number), "rewind", "{0}")
    for view in VIEWS:
        assert rows(db, f"select shown::text from dbos.{view} as shown")


def test_a_wait_with_no_timeout_shows_no_time(db, worker):
    suspend(db, take(worker), kind="message", id=ID, key=KEY)
    db.execute(
        "select dbos._give_up_at(jsonb_build_object('workflow_id', %s::text, 'step_id', 0))", [ID]
    )

    assert [row.wake_at for row in rows(db, "select * from dbos.workflows")] == [None]
    for steps in (rows(db, "select * from dbos.steps"), call(db, "list_timeline", ID)):
        assert [step.completed_at for step in steps] == [None]


def test_recent_workflows_are_found_by_index(db):
    db.execute("set enable_seqscan = off; set enable_sort = off")
    plan = rows(db, "explain select * from dbos.workflows order by created_at desc limit 5")
    assert "Sort" not in str(plan)


def test_queue_stats_workers_and_catalog_count_the_work(db, worker):
    call(db, "update_queue", QUEUE, rate_limit=9, rate_period="1 minute")
    take(worker, "running")
    suspend(db, take(worker), kind="message", id=ID, key=KEY)
    worker.finish(take(worker, "done"), output="1")
    enqueue(db, "delayed", delay="1 day")
    enqueue(db, "first")
    enqueue(db, "second")
    set_clock_offset(db, timedelta(minutes=1))

    [queue] = rows(db, "select * from dbos.queue_stats")
    assert queue[:8] == (QUEUE, APP, True, False, 2, 1, 1, 1)
    assert queue.oldest_wait >= queue.rate_period == timedelta(minutes=1)
    workers = "select application, is_latest, is_alive, running from dbos.workers"
    catalog = "select name, live_workers from dbos.catalog"
    assert rows(db, workers) + rows(db, catalog) == [(APP, True, True, 1), (JOB, 1)]
    age_lease(db, worker, "2 hours")
    assert rows(db, workers) + rows(db, catalog) == [(APP, True, False, 1), (JOB, 0)]


def test_catalog_shows_docstrings_and_schemas(db, app):
    class Opaque:
        pass

    @app.workflow
    def greet(name: str, times: int = 1) -> list[str]:
        """Says hello."""

    @app.workflow
    def odd(limit: float = float("inf")) -> Opaque: ...

    app.launch()
    greeting, oddity = rows(db, "select * from dbos.catalog order by name")
    assert greeting.description == "Says hello."
    assert greeting.arguments_schema["required"] == ["name"]
    assert greeting.arguments_schema["properties"]["times"]["type"] == "integer"
    assert greeting.result_schema == {"type": "array", "items": {"type": "string"}}
    assert oddity.result_schema is None


def test_workflows_with_one_problem_share_a_row(db, worker):
    for name in "abc":
        enqueue(db, name, workflow_name="typo")
    assert [row[:3] for row in rows(db, "select * from dbos.problems")] == [
        ("no_worker_for_name", "a", 3)
    ]


def test_a_broken_schedule_is_a_problem(db, worker):
    call(db, "create_schedule", KEY, JOB, "* * * * *", application=APP)
    db.execute("update dbos.workflow_schedules set error = 'bad cron'")
    [found] = rows(db, "select * from dbos.problems")
    assert found[:2] == ("schedule_error", KEY)
    db.execute(found.hint.replace("...", "0 * * * *"))
    assert rows(db, "select * from dbos.problems") == []


def test_an_old_transaction_is_a_problem(db, connect):
    old = connect(autocommit=False)
    old.execute("select pg_current_xact_id()")
    assert rows(db, "select * from dbos.problems") == []
    set_clock_offset(db, timedelta(minutes=6))
    [found] = rows(db, "select * from dbos.problems where subject = %s", str(old.info.backend_pid))
    assert found.problem == "old_transaction"
    assert rows(db, found.hint) == [(True,)]

"""Functions as workflows, under `call dbos.work()`."""

import json
from datetime import timedelta

import psycopg
import pytest
from psycopg import sql

import dbos_pg as dbos
from dbos_pg.testing import Clock
from tests.sql.engine import PARKED, call, racing, refused, result, rows, value
from tests.support import wait_until

COUNTING = """
    insert into effects values (dbos.current_workflow_id(), n);
    if n = 2 then return dbos.finish(to_jsonb(n)); end if;
    return dbos.go_on(jsonb_build_object('n', n + 1));
"""
# A test holds this lock to keep a workflow in its second call.
GATED = "if n = 1 then perform pg_advisory_xact_lock(7); end if;" + COUNTING


@pytest.fixture(autouse=True)
def _effects(db):
    db.execute("create table effects (id text, n int); grant all on effects to public")
    db.execute("grant create on schema public to public")
    yield
    assert call(db, "check_invariants") == []


def define(db, body, name="job", **options):
    db.execute(
        f"""create or replace function {name}(state jsonb, message jsonb) returns dbos.next_call
        language plpgsql as $$
        declare n int := coalesce(state ->> 'n', '0');
        begin {body} end $$"""
    )
    call(db, "register_sql_workflow", name, name, **options)


def start(db, id="w", args="{}", name="job", **options):
    return value(db, "enqueue", name, args, workflow_id=id, **options)


def effects(db, id="w"):
    return [n for (n,) in rows(db, "select n from effects where id = %s order by n", id)]


def reason(db, id="w"):
    return call(db, "explain_workflow", id)[0].reason


def is_at_gate(db, work):
    return rows(db, "select from unnest(pg_blocking_pids(%s))", work.pid)


@pytest.fixture
def gated(db, background):
    """A `work()` that is in the second call of "w"."""
    define(db, GATED)
    db.execute("select pg_advisory_lock(7)")
    start(db)
    work = background("call dbos.work()")
    wait_until(lambda: is_at_gate(db, work))
    return work


def test_each_call_commits_with_its_record(db):
    define(db, COUNTING)
    ids = [start(db, f"w{n}") for n in range(40)]
    db.execute("set default_transaction_isolation = serializable")
    db.execute("call dbos.work()")
    assert {(*result(db, id), *effects(db, id)) for id in ids} == {("SUCCESS", 2, None, 0, 1, 2)}
    together = """select count(*) from effects
        inner join dbos.operation_outputs as step on (workflow_uuid, function_id) = (id, n)
        where effects.xmin::text = step.xmin::text"""
    assert rows(db, together) == [(120,)]
    assert rows(db, "select * from dbos.workers") == []


@pytest.mark.parametrize(
    ("args", "state"),
    [('{"a": null}', {"a": None}), ("[7]", 7), ("[1, 2]", [1, 2]), ("[]", {}), ("[null]", None)],
)
def test_the_first_state(db, args, state):
    db.execute("create function job(jsonb) returns dbos.next_call return dbos.finish($1)")
    call(db, "register_sql_workflow", "job", "PUBLIC.Job")
    start(db, args=args)
    db.execute("call dbos.work()")
    assert result(db, "w") == ("SUCCESS", state, None)


def test_a_sleep_and_messages(db, background):
    define(
        db,
        """if n = 0 then return dbos.sleep('30 days', '{"n": 1, "heard": []}'); end if;
        if n > 1 then
            state := jsonb_insert(state, '{heard,9}', coalesce(message, '"nothing"'));
        end if;
        if n = 4 then return dbos.finish(state -> 'heard'); end if;
        return dbos.wait_for_message('t', state || jsonb_build_object('n', n + 1), '1 day');""",
    )
    start(db)
    work = background("call dbos.work()")
    wait_until(lambda: reason(db) == "sleeping")
    call(db, "send_message", "w", '"early"', "t")
    Clock(db).advance(timedelta(days=30))
    wait_until(lambda: reason(db) == "waiting_for_message")
    call(db, "send_message", "w", "null", "t")
    wait_until(lambda: len(call(db, "list_workflow_steps", "w")) == 10)
    Clock(db).advance(timedelta(days=1))
    work.result(30)
    assert result(db, "w").output == ["early", None, "nothing"]


def test_failed_calls_are_undone_and_tried_again_and_then_an_operator_retries(db):
    db.execute("create sequence tries")
    failing = "if n = 1 and nextval('tries') < 4 then insert into effects values ('w', 9); "
    failing += "raise 'down' using hint = 'wait', errcode = 'P0042'; end if;"
    define(db, failing + COUNTING, max_attempts=3, retry_interval="10 ms")
    start(db)
    db.execute("call dbos.work()")
    status, _, error = result(db, "w")
    assert (status, error["message"], error["code"]) == ("ERROR", "down", "P0042")
    assert (error["data"], effects(db)) == ({"hint": "wait"}, [0])
    assert [step.attempts for step in call(db, "list_workflow_steps", "w")] == [1, 3]

    call(db, "retry_workflow", "w")
    db.execute("call dbos.work()")
    assert (result(db, "w").output, effects(db)) == (2, [0, 1, 2])
    call(db, "fork_workflow", "w", 2, "fork")
    db.execute("call dbos.work()")
    assert (result(db, "fork").output, effects(db, "fork")) == (2, [2])


def test_a_conflict_is_no_failure(db):
    db.execute("create sequence tries")
    define(db, "if nextval('tries') < 3 then raise deadlock_detected; end if;" + COUNTING)
    start(db)
    db.execute("call dbos.work()")
    assert effects(db) == [0, 1, 2]


@pytest.mark.parametrize(
    ("body", "args", "message"),
    [
        ("insert into once values (1), (1); return dbos.finish();", "{}", "duplicate key"),
        ("return null;", "{}", "must return dbos.go_on()"),
        ("return dbos.sleep('-1 s', state);", "{}", "must not be negative"),
        ("assert false, 'never'; ", "{}", "never"),
        ("commit;", "{}", "invalid transaction termination"),
        ("return dbos.finish();", r'["\u0000"]', "input cannot be read"),
        ("perform dbos.cancel_workflow('w'); return dbos.finish();", "{}", "its own workflow"),
    ],
)
def test_a_bad_call_fails_its_workflow_and_no_other(db, body, args, message):
    db.execute("create table once (n int unique deferrable initially deferred)")
    define(db, body)
    define(db, COUNTING, "good")
    start(db, args=args)
    start(db, "other", name="good")
    db.execute("call dbos.work()")
    assert message in result(db, "w").error["message"]
    assert result(db, "other").status == "SUCCESS"


def test_a_cancel_undoes_the_call_under_way_and_a_resume_goes_on(db, gated):
    call(db, "cancel_workflow", "w")
    db.execute("select pg_advisory_unlock(7)")
    gated.result(30)
    assert effects(db) == [0]
    call(db, "resume_workflow", "w")
    assert "dbos.work" in call(db, "explain_workflow", "w")[0].hint
    db.execute("call dbos.work()")
    assert effects(db) == [0, 1, 2]


def test_a_grace_lets_the_call_under_way_commit(db, gated):
    call(db, "request_cancel", "w", "1 hour")
    db.execute("select pg_advisory_unlock(7)")
    gated.result(30)
    assert (result(db, "w").status, effects(db)) == ("CANCELLED", [0, 1])


def test_a_deadline_ends_a_sleeper_with_no_other_worker(db):
    define(db, "return dbos.sleep('1 day', state);")
    start(db, timeout="200 ms")
    db.execute("call dbos.work()")
    assert "deadline" in result(db, "w").error["message"]


@pytest.mark.parametrize("ending", ["pg_terminate_backend", "pg_cancel_backend"])
def test_a_long_call_keeps_its_workflow_until_its_session_is_stopped(db, gated, background, ending):
    db.execute("update dbos.worker_leases set renewed_at = renewed_at - interval '1 hour'")
    db.execute("call dbos.work('100 ms')")
    assert rows(db, "select is_alive, running from dbos.workers") == [(True, 1)]

    db.execute(f"select {ending}({gated.pid})")
    with pytest.raises(psycopg.OperationalError):
        gated.result(30)
    db.execute("select pg_advisory_unlock(7)")
    db.execute("call dbos.work()")
    assert effects(db) == [0, 1, 2]


def test_a_call_that_kills_its_session_is_parked(db, connect):
    define(db, "perform pg_terminate_backend(pg_backend_pid()), pg_sleep(30);")
    define(db, COUNTING, "good")
    start(db)
    start(db, "other", name="good")
    for _ in range(15):
        db.execute("update dbos.worker_leases set renewed_at = renewed_at - interval '1 hour'")
        db.execute("update dbos.suspects set rest_until = 0")
        try:
            connect().execute("call dbos.work()")
            break
        except psycopg.OperationalError:
            wait_until(lambda: not rows(db, "select from pg_locks where locktype = 'advisory'"))
    assert (result(db, "w").status, effects(db, "other")) == (PARKED, [0, 1, 2])


def test_an_endless_workflow_leaves_others_their_turn(db, background):
    define(db, "return dbos.go_on(state);")
    define(db, COUNTING, "good")
    start(db)
    background("call dbos.work()")
    wait_until(lambda: call(db, "list_workflow_steps", "w"))
    start(db, "second")
    start(db, "other", name="good")
    wait_until(lambda: result(db, "other").output and call(db, "list_workflow_steps", "second"))
    assert [row.attempts for row in call(db, "list_workflows")] == [1, 1, 1]


def test_a_queues_limit_holds_across_sessions(db, background):
    define(db, "insert into effects select 'w', running from dbos.queue_stats;" + COUNTING)
    call(db, "register_queue", "one", concurrency=1)
    for n in range(10):
        start(db, f"w{n}", queue_name="one")
    for work in [background("call dbos.work()") for _ in range(3)]:
        work.result(60)
    assert effects(db) == [1] * 30


def test_a_tick_between_two_runs_of_work_is_fired(db):
    define(db, "return dbos.finish(state);")
    [(soon,)] = rows(db, "select (now() + interval '1 hour') at time zone 'Asia/Kolkata'")
    cron = f"{soon.second} {soon.minute} {soon.hour} * * *"
    call(db, "create_schedule", "daily", "job", cron, "asia/kolkata", context='"why"')
    db.execute("call dbos.work()")
    Clock(db).advance(timedelta(hours=1, seconds=30))
    for _ in range(2):
        db.execute("call dbos.work()")
    [(id, output)] = rows(db, "select workflow_id, output from dbos.workflows")
    assert (id, output[1]) == (f"sched-daily-{soon:%Y-%m-%dT%H:%M:%S}+05:30", "why")


def test_a_role_runs_its_own_functions_with_its_own_rights_and_settings(db, make_role, acting):
    ada, bob = (acting(make_role("producer", application="sql")) for _ in range(2))
    telling = """return dbos.finish(jsonb_build_array(
        current_user, current_setting('enable_seqscan'), current_setting('plan_cache_mode'),
        current_setting('search_path'), has_table_privilege('dbos.workflow_status', 'select')));"""
    define(ada, telling)
    define(bob, telling, "bobs")
    start(ada)
    start(ada, "bobs", name="bobs")
    ada.execute("call dbos.work()")
    [(role, path)] = rows(ada, "select current_user, current_setting('search_path')")
    assert result(ada, "w").output == [role, "on", "auto", path, False]
    assert result(ada, "bobs").status == "ENQUEUED"

    with refused(db, "has no SQL workflow"):
        db.execute("call dbos.work()")
    for function, more in (("register_sql_workflow", ["bobs"]), ("unregister_sql_workflow", [])):
        with refused(db, "is registered by role", "DB001"):
            call(bob, function, "job", *more)
    with refused(db, "not a worker of application 'shop'", "42501"):
        call(bob, "register_sql_workflow", "job2", "bobs", application="shop")
    call(ada, "unregister_sql_workflow", "job")
    assert rows(db, "select name from dbos.catalog") == [("bobs",)]


def test_what_cannot_be_a_workflow_is_refused(db, warnings):
    db.execute("create function plain(jsonb) returns jsonb return $1")
    db.execute("create function picky(jsonb) returns dbos.next_call strict return dbos.finish()")
    for function, why in (("plain", "dbos.next_call"), ("picky", "strict"), ("absent", "exist")):
        with refused(db, why):
            call(db, "register_sql_workflow", "job", function)
    define(db, COUNTING)
    with refused(db, "max_attempts"):
        call(db, "register_sql_workflow", "job", "job(jsonb, jsonb)", 0)
    call(db, "open_worker", "shop", '["pay"]')
    with refused(db, "another language", "DB001"):
        call(db, "register_sql_workflow", "pay", "job", application="shop")
    call(db, "open_worker", "shop", '["pay"]', version="v2")
    with refused(db, "has versions"):
        call(db, "register_sql_workflow", "job", "job", application="shop")
    with pytest.raises(psycopg.errors.InvalidTransactionTermination), db.transaction():
        db.execute("call dbos.work()")

    define(db, COUNTING, "gone")
    db.execute("drop function gone")
    start(db, name="gone")
    db.execute("call dbos.work()")
    assert '"public.gone(jsonb, jsonb)" does not exist' in warnings[-1]
    assert result(db, "w").status == "ENQUEUED"


def test_odd_names_stay_names(db):
    name = sql.Identifier("a b", "x'); drop table effects; --")
    create = 'create schema "a b"; create function {}(jsonb) returns dbos.next_call return {}'
    db.execute(sql.SQL(create).format(name, sql.SQL("dbos.finish('1')")))
    call(db, "register_sql_workflow", "it's", name.as_string())
    start(db, name="it's")
    db.execute("call dbos.work()")
    assert result(db, "w").output == 1


def test_python_calls_one_as_a_typed_child(db, app, background):
    define(db, "return dbos.finish(to_jsonb(100 / n));")

    @dbos.external(name="job")
    def share(*, n: int = 4) -> int: ...

    @app.workflow
    def parent():
        try:
            return share(), share(n=0)
        except dbos.PortableError as error:
            return share(), error.code

    background("call dbos.work('1 hour')")
    app.launch()
    assert json.dumps(parent.start().result(30)) == '[25, "22012"]'


def test_a_calls_settings_reach_neither_its_checkpoint_nor_the_next(db, make_role):
    role = sql.Identifier(make_role()).as_string()
    changing = f"set local role {role}; set search_path = ''; set timezone = 'Asia/Tokyo';"
    define(db, changing + "return dbos.finish();")
    db.execute(f"grant usage on schema dbos to {role}")
    define(db, COUNTING, "good")
    start(db)
    start(db, "other", name="good")
    settings = "select (current_user, current_setting('search_path'), current_setting('timezone'))"
    before = rows(db, settings)
    db.execute("call dbos.work()")
    assert (result(db, "w").status, effects(db, "other")) == ("SUCCESS", [0, 1, 2])
    assert rows(db, settings) == before


def test_a_sessions_lock_timeout_is_not_for_the_engine(db, connect):
    define(db, "perform pg_advisory_xact_lock(7); set local lock_timeout = 1;" + COUNTING)
    start(db)
    worker = connect()
    db.execute("select pg_advisory_lock(7)")
    with racing(db, worker) as behind:
        work = behind(worker.execute, "call dbos.work()")
        call(db, "update_workflow_attributes", "w", {})
        db.execute("select pg_advisory_unlock(7)")
        waited = """select from pg_locks
            where locktype = 'transactionid' and waitstart < clock_timestamp() - interval '0.1 s'"""
        wait_until(lambda: rows(db, waited))
    work.result(30)
    assert effects(db) == [0, 1, 2]


def test_a_work_that_begins_does_not_bring_back_what_is_unregistered(db, connect):
    define(db, COUNTING)
    define(db, COUNTING, "old")
    worker = connect()
    with racing(db, worker) as behind:
        call(db, "unregister_sql_workflow", "old")
        behind(worker.execute, "call dbos.work()")
    assert rows(db, "select name from dbos.catalog") == [("job",)]


def test_one_roles_schedules_are_nothing_to_anothers(db, make_role, acting):
    ada, bob = (acting(make_role(application="sql")) for _ in range(2))
    define(ada, "return dbos.finish();")
    define(bob, "return dbos.finish();", "bobs")
    call(db, "create_schedule", "bobs", "bobs", "* * * * *")
    for n in range(100):
        call(db, "create_schedule", f"idle{n}", "absent", "* * * * *", application="sql")
    call(db, "create_schedule", "odd", "job", "* * * * *", context=r'"\ud83d"')
    call(ada, "open_worker", "sql", '["job"]', lease="1 day")
    Clock(db).jump(timedelta(hours=1))
    bob.execute("call dbos.work()")
    assert rows(db, "select name, count(*) from dbos.workflows group by 1") == [("bobs", 2)]
    ada.execute("call dbos.work()")
    assert {row.status for row in call(db, "list_workflows", name="job")} == {"ERROR"}


def test_no_workflow_waits_behind_a_long_call_while_another_session_is_free(db, background):
    define(db, GATED)
    define(db, COUNTING, "good")
    db.execute("select pg_advisory_lock(7)")
    for n in range(15):
        start(db, f"w{n}", name="job" if n == 7 else "good")
    work = background("call dbos.work()")
    wait_until(lambda: is_at_gate(db, work))
    background("call dbos.work()")
    wait_until(lambda: len(call(db, "list_workflows", "success")) == 14)

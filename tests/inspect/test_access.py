"""Each level can do its job, and no more."""

import json
import uuid
from collections import Counter

import psycopg
import pytest
from psycopg import sql
from psycopg.conninfo import make_conninfo
from psycopg.errors import InsufficientPrivilege

import dbos_pg as dbos
from dbos_pg.db.installer import install, script
from tests.inspect.names import ID, JOB, QUEUE, enqueue
from tests.sql.engine import call, refused, rows

LEVELS = ["producer", "reader", "operator", "worker"]
WHO_MAY = {
    "select dbos.enqueue('job', queue_name => 'jobs')": {"producer", "operator", "worker"},
    "select dbos.send_message('w', '1')": {"producer", "operator", "worker"},
    "select * from dbos.workflow_status": {"reader", "operator", "worker"},
    "select * from dbos.workflows, dbos.problems, dbos.workers": {"reader", "operator", "worker"},
    "select * from dbos.catalog, dbos.queue_stats": {"reader", "operator", "worker"},
    "select dbos.explain_workflow('w'), dbos.check_invariants()": {"reader", "operator", "worker"},
    "select dbos.explain_retry('w')": {"reader", "operator", "worker"},
    "select dbos.list_histories('{w}', 'shop')": {"reader", "operator", "worker"},
    "select dbos.read_history('w', 'token', 0)": {"reader", "operator", "worker"},
    "select dbos.read_steps('w', 'token', 0)": {"reader", "operator", "worker"},
    "select dbos.cancel_workflow('w')": {"operator", "worker"},
    "select dbos.pause_queue('jobs')": {"operator", "worker"},
    "select dbos.register_worker('me', 'shop', '[]')": {"worker"},
    "select dbos.grant_access(current_user, 'worker')": set(),
    "select dbos.declare_serialization('dill', false)": set(),
    "select dbos._granted_workflow_result('w')": {"reader", "operator", "worker"},
    "select dbos._park('w', 'no')": set(),
    "delete from dbos.workflow_status": set(),
    "create table dbos.mine ()": set(),
}


@pytest.fixture
def make_role(db):
    """Roles belong to the whole server, so each has a name of its own, and is dropped."""
    names = []

    def make_role(level=None):
        name = f"O'Role \"{uuid.uuid4().hex}"
        db.execute(sql.SQL("create role {} login password 'secret'").format(sql.Identifier(name)))
        names.append(name)
        if level:
            call(db, "grant_access", name, level)
        return name

    yield make_role
    for name in names:
        db.execute(sql.SQL("drop owned by {0}; drop role {0}").format(sql.Identifier(name)))


@pytest.fixture
def url_for(database_url, make_role):
    return lambda level: make_conninfo(database_url, user=make_role(level), password="secret")


def may(db, role, statement):
    try:
        with db.transaction(force_rollback=True):
            db.execute(sql.SQL("set local role {}").format(sql.Identifier(role)))
            db.execute(statement)
    except InsufficientPrivilege:
        return False
    return True


def upgrade(db):
    db.execute("update dbos.dbos_pg_migrations set revision = 0")
    assert install(db)


def test_each_level_has_its_rights_until_they_are_revoked(db, make_role):
    call(db, "register_queue", "jobs")
    call(db, "enqueue", "job", queue_name="jobs", workflow_id="w")
    roles = {level: make_role(level) for level in [*LEVELS, None]}
    for statement, levels in WHO_MAY.items():
        assert {level for level in roles if may(db, roles[level], statement)} == levels, statement

    call(db, "revoke_access", roles["worker"])
    upgrade(db)
    db.execute("grant usage on schema dbos to public")
    assert not [statement for statement in WHO_MAY if may(db, roles["worker"], statement)]


def test_an_unknown_role_or_level_is_named(db, make_role):
    with refused(db, "nobody"):
        call(db, "grant_access", "nobody", "reader")
    with refused(db, "level"):
        call(db, "grant_access", make_role(), "admin")


def test_definer_functions_pin_their_path_and_are_closed_to_the_public(db):
    definers = rows(
        db,
        """select proname, proconfig, has_function_privilege('public', oid, 'execute') as is_open
        from pg_proc where pronamespace = 'dbos'::regnamespace and prosecdef""",
    )
    assert definers
    for function in definers:
        assert "search_path=pg_catalog, pg_temp" in function.proconfig, function
        # These check their caller themselves.
        assert not function.is_open or function.proname.startswith("_granted_"), function


def test_an_upgrade_extends_levels_and_widens_no_single_grant(db, make_role):
    reader, producer = make_role("reader"), make_role("producer")
    grant = sql.SQL("grant execute on function dbos.workflow_result, dbos.cancel_workflow to {}")
    db.execute(grant.format(sql.Identifier(producer)))
    db.execute("drop function dbos.check_invariants; drop view dbos.catalog")
    upgrade(db)
    for added in ("select dbos.check_invariants()", "select from dbos.catalog"):
        assert may(db, reader, added)
        assert not may(db, producer, added)


def test_every_public_function_is_in_one_list(db):
    listed = rows(db, "select to_regprocedure(unnest(signatures))::text from dbos._routine_lists()")
    public = rows(
        db,
        """select oid::regprocedure::text from pg_proc
        where pronamespace = 'dbos'::regnamespace
            and (proname !~ '^_' or prorettype = 'trigger'::regtype)""",
    )
    assert Counter(map(tuple, listed)) == Counter(map(tuple, public)), (
        "sql/functions/management/access_lists.sql must have each of them once"
    )


def test_a_users_own_functions_are_left_alone(db, make_role):
    role = make_role("worker")
    ours = rows(
        db, "select distinct proname from dbos._listed_routines(), pg_proc where oid = signature"
    )
    # In the upgrade's own transaction, so that they are as new as ours.
    with db.transaction():
        for name in ["get_secret", "submit_order", *(name for (name,) in ours)]:
            db.execute(
                f"""create function dbos.{name}(items point)
                returns table (item bigint, verdict text, detail json)
                language plpgsql as 'begin end'"""
            )
        definitions = """select own::text, obj_description(oid, 'pg_proc') as comment
            from pg_proc as own
            where pronamespace = 'dbos'::regnamespace and proargtypes[0] = 'point'::regtype
            order by proname"""
        before = rows(db, definitions)
        db.execute("update dbos.dbos_pg_migrations set revision = 0")
        db.execute(script().removeprefix("begin;").removesuffix("commit;\n"))
    call(db, "grant_access", role, "operator")
    call(db, "revoke_access", role)
    assert rows(db, definitions) == before


def submissions(tag):
    """Every way for a producer to name a format."""
    request = {"workflow_name": "job", "queue_name": "jobs", "serialization": tag}
    request |= {"ids": ["new"], "inputs": ["x"]}
    variants = [{}, {"many": True}, {"debounce_key": "k", "period_ms": 1000}]
    variants.append({"direct": True, "queue_name": None})
    message = {"destination_id": "w", "message": "x", "serialization": tag}
    return [
        *(f"select dbos.submit_workflows('{json.dumps(request | each)}')" for each in variants),
        f"select dbos.submit_messages('{json.dumps([message])}')",
    ]


@pytest.mark.parametrize(
    ("tag", "levels"),
    [
        ("py_pickle", {"worker"}),
        ("dill", {"worker"}),
        ("encrypted", {"producer", "operator", "worker"}),
        ("portable_json", {"producer", "operator", "worker"}),
    ],
)
def test_only_a_worker_chooses_a_format_that_runs_code(db, make_role, tag, levels):
    call(db, "enqueue", "job", queue_name="jobs", workflow_id="w")
    call(db, "declare_serialization", "dill", True)
    call(db, "declare_serialization", "encrypted", False)
    roles = {level: make_role(level) for level in LEVELS}
    for statement in submissions(tag):
        assert {level for level in roles if may(db, roles[level], statement)} == levels, statement


def test_a_producer_that_logs_in_cannot_pickle(db, url_for):
    enqueue(db)
    with dbos.Client(url_for("producer"), serializer="py_pickle") as producer:
        with pytest.raises((dbos.DBOSError, psycopg.Error), match=r"denied.*'py_pickle'"):
            producer.enqueue(JOB, 1, queue=QUEUE)
        with pytest.raises((dbos.DBOSError, psycopg.Error), match=r"denied.*'py_pickle'"):
            producer.send(ID, 1)
    with refused(db, "py_pickle"):
        call(db, "declare_serialization", "py_pickle", False)


def test_a_format_is_warned_of_until_it_is_declared(db, make_role):
    call(db, "enqueue", "job", queue_name="jobs", workflow_id="w")
    producer, send, warnings = make_role("producer"), submissions("custom")[-1], []
    db.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
    assert may(db, producer, send)
    call(db, "declare_serialization", "custom", False)
    assert may(db, producer, send)
    [warning] = warnings
    assert "declare_serialization" in warning


def test_clients_under_producer_and_reader(db, worker, url_for):
    enqueue(db)
    worker.finish(*worker.claim(), output="7")
    with dbos.Client(url_for("producer")) as producer:
        handle = producer.enqueue(JOB, 1, queue=QUEUE)
        producer.send(handle.workflow_id, "hello")
        assert handle.status().status == "ENQUEUED"
        with pytest.raises((dbos.DBOSError, psycopg.Error), match="permission denied"):
            producer.get_event(ID, "stage", timeout=0)
    with dbos.Client(url_for("reader")) as reader:
        assert reader.retrieve_workflow(ID).result(timeout=30) == 7
        assert len(reader.list_workflows()) == 2
        assert reader.get_event(ID, "absent", timeout=0.05) is None
        with pytest.raises((dbos.DBOSError, psycopg.Error), match="permission denied"):
            reader.cancel_workflow(handle.workflow_id)


def test_a_worker_with_too_little_access_is_told_the_grant(db, url_for, make_app):
    app = make_app(database_url=url_for("reader"))
    with pytest.raises(dbos.DBOSError, match="grant_access") as refusal:
        app.launch()

    db.execute(str(refusal.value).partition("must call: ")[2])
    with app:
        pass


def test_a_real_worker_needs_no_more_and_breaks_no_invariant(db, url_for, make_app):
    db.execute("create table paid (amount int); grant insert on paid to public")
    app = make_app(database_url=url_for("worker"))
    app.queue("orders", concurrency=2)
    failures = [OSError("down"), OSError("down")]

    @dbos.step(max_attempts=2, retry_interval=0.01)
    def flaky():
        if failures:
            raise failures.pop()

    @dbos.transaction
    def pay(conn, amount):
        conn.execute("insert into paid values (%s)", [amount])

    @app.workflow
    def double(amount):
        return amount * 2

    @app.workflow
    def order():
        amount = double.start(dbos.recv()).result()
        dbos.set_event("amount", amount)
        dbos.write_stream("log", amount)
        flaky()
        pay(amount)
        return amount

    with app:
        handle = order.options(queue="orders", workflow_id="o").start()
        app.send("o", 2)
        with pytest.raises(OSError, match="down"):
            handle.result(timeout=30)
        assert call(db, "check_invariants") == []
        app.retry_workflow("o")
        assert app.retrieve_workflow("o").result(timeout=30) == 4
        assert call(db, "check_invariants") == []
        app.rewind_workflow("o", start_step=1)
        assert app.retrieve_workflow("o").result(timeout=30) == 4
    assert rows(db, "select amount from paid") == [(4,), (4,)]
    assert call(db, "check_invariants") == []
    assert rows(db, "select * from dbos.problems") == []


def test_a_client_grants_and_revokes(db, database_url):
    role = f"clerk_{uuid.uuid4().hex}"
    db.execute(f"create role {role}")
    may_enqueue = "select has_function_privilege(%s, 'dbos.enqueue'::regproc, 'execute')"
    with dbos.Client(database_url) as client:
        client.grant_access(role, "producer")
        assert db.execute(may_enqueue, [role]).fetchone() == (True,)
        client.revoke_access(role)
        assert db.execute(may_enqueue, [role]).fetchone() == (False,)

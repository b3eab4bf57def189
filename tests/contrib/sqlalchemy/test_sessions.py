import asyncio
import inspect
import json
import signal
import subprocess
import sys
from contextlib import suppress
from decimal import Decimal
from functools import partial
from pathlib import Path

import psycopg
import pytest
import sqlalchemy as sa
from sqlalchemy import event, exc, orm, text
from sqlalchemy.dialects.postgresql import HSTORE
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker, create_async_engine
from sqlalchemy.util import await_only

import dbos_pg as dbos
from dbos_pg.contrib import sqlalchemy as contrib
from tests.contrib.sqlalchemy.models import Account, Entry
from tests.support import wait_until

ROOT = Path(__file__).parents[3]
KILL = "select pg_terminate_backend(pg_backend_pid())"
FAIL = "do $$ begin raise exception 'lost' using errcode = '{}'; end $$"


def call(step, *args):
    """For a body of the `transaction` fixture."""
    result = step(*args)
    return await_only(result) if inspect.isawaitable(result) else result


@pytest.fixture
def engine(is_async, database_url):
    """Makes engines with the app's URL, or parts of it changed. They never connect."""
    create = create_async_engine if is_async else sa.create_engine
    own = sa.make_url(database_url).set(drivername="postgresql+psycopg")
    return lambda query=(), **options: create(own.update_query_dict(dict(query)), **options)


@pytest.fixture
def maker(is_async):
    return async_sessionmaker if is_async else orm.sessionmaker


@pytest.mark.parametrize(("place", "kind"), [("body", "async"), ("commit", "sync")])
def test_a_killed_worker_leaves_one_row(spawn, database_url, db, entries, place, kind):
    def worker(place):
        command = (sys.executable, "-m", "tests.contrib.sqlalchemy.worker", place, kind)
        return spawn(*command, cwd=ROOT, env={"DBOS_DATABASE_URL": database_url})

    assert (first := worker(place)).wait(60) == -signal.SIGKILL
    second = worker("nowhere")
    ended = "select output from dbos.workflows where status = 'SUCCESS'"
    [(pid,)] = wait_until(lambda: db.execute(ended).fetchall())
    assert (pid, entries()) == ((second if place == "body" else first).pid, [str(pid)])


def test_setbacks_commit_once_and_listeners_hear_the_truth(run, transaction, entries, db):
    troubles = ["conflict", "deadlock", "killed", "swallowed", "stale", "none"]
    heard = []

    def book(session):
        trouble = troubles.pop(0)
        event.listen(session, "before_commit", lambda _: session.add(Entry("last")))
        event.listen(session, "after_commit", lambda _: heard.append((trouble, entries())))
        session.add(Entry(trouble))
        session.get(Account, 1).balance += 1
        if trouble == "conflict":
            db.execute("update account set balance = balance + 10")
        elif trouble == "deadlock":
            session.execute(text(FAIL.format("40P01")))
        elif trouble == "killed":
            session.execute(text(KILL))
        elif trouble == "swallowed":
            swallow(session.execute, text(KILL))
        elif trouble == "stale":
            db.execute("select dbos._disown(array[%s], false)", [dbos.workflow_id()])
        return trouble

    assert run(transaction(book, isolation_level="serializable")) == "none"
    assert heard == [("none", ["last", "none"])]
    assert db.execute("select balance from account").fetchall() == [(11,)]


def swallow(action, *args):
    with suppress(exc.SQLAlchemyError, dbos.InvalidArgument):
        action(*args)


def test_a_body_that_cannot_commit_fails_and_writes_nothing(run, transaction, entries):
    other = sa.create_engine("sqlite://")
    refused, unrecordable = dbos.InvalidArgument, dbos.SerializationError
    heard = []

    def stale_update(session):
        (account := session.get(Account, 1)).balance = 5
        session.connection().execute(text("delete from account"))
        swallow(session.flush)
        del account

    def book(session, mistake):
        event.listen(session, "after_commit", lambda _: heard.append("commit"))
        session.add(Entry("a"))
        session.flush()
        return mistake(session)

    for mistake, kind, cause in [
        (lambda s: {}["key"], KeyError, "key"),
        (lambda s: s.add(Entry("a")), exc.IntegrityError, "duplicate"),
        (lambda s: s.add(Entry("b", account_id=9)), exc.IntegrityError, "foreign key"),
        (lambda s: s.commit(), refused, r"session\.commit"),
        (lambda s: s.rollback(), refused, r"session\.rollback"),
        (lambda s: s.close(), refused, r"session\.close"),
        (lambda s: s.begin(), refused, r"session\.begin"),
        (lambda s: s.connection().commit(), refused, "cannot commit"),
        (lambda s: s.connection().rollback(), refused, "ended its own"),
        (lambda s: s.get_transaction().rollback(), refused, "ended its own"),
        (lambda s: s.get_transaction().commit(), refused, "cannot commit"),
        (lambda s: swallow(s.execute, text("select 1 / 0")), refused, "begin_nested"),
        (lambda s: (s.add(Entry("a")), swallow(s.flush)), refused, "begin_nested"),
        (stale_update, refused, "begin_nested"),
        (lambda s: s.execute(text("select"), bind_arguments={"bind": other}), refused, "sqlite"),
        (lambda s: s.connection({"bind": other}), refused, "sqlite"),
        (lambda s: s.get_bind().engine.connect(), refused, "one connection"),
        (lambda s: {"rows": [s.get(Account, 1)]}, unrecordable, "mapped object Account"),
        (lambda s: float("nan"), unrecordable, "cannot store"),
    ]:
        with pytest.raises(kind, match=cause):
            run(transaction(book), mistake)
        assert (entries(), heard) == ([], [])


def test_savepoints_and_nested_steps_lose_no_pending_object(
    run, outside, transaction, is_async, entries, db
):
    def raw(connection):
        return connection.execute("insert into entry (text) select 'raw' || count(*) from entry")

    async def raw_async(connection):
        await raw(connection)
        raise KeyError

    failing_raw = dbos.transaction(name="raw")(raw_async if is_async else lambda c: {}[raw(c)])

    @transaction
    def inner(session, name):
        session.add(Entry(name))
        session.get(Account, 1).balance += 1
        session.flush()
        return {"kept": None}[name]

    @transaction
    def swallows(session):
        session.add(Entry("kept"))
        swallow(session.flush)

    def other(session): ...

    @transaction
    def outer(session):
        account = session.get(Account, 1)
        session.add(Entry("pending"))
        with pytest.raises(KeyError):
            call(inner, "undone")
        session.add(Entry("pending too"))
        with pytest.raises(KeyError):
            call(failing_raw)
        call(inner, "kept")
        with pytest.raises(dbos.InvalidArgument, match="caught an error"):
            call(swallows)
        with pytest.raises(exc.IntegrityError), session.begin_nested():
            session.add(Entry("kept"))
        with pytest.raises(dbos.InvalidArgument, match="same sessionmaker"):
            call(transaction(other, engine_options={"echo": False}))
        account.balance += 10
        session.begin_nested()
        session.add(Entry("unreleased"))

    for way in (run, outside):
        db.execute("delete from entry; update account set balance = 0")
        way(outer)
        assert entries() == ["kept", "pending", "pending too", "unreleased"]
        assert db.execute("select balance from account").fetchall() == [(11,)]


def test_a_psycopg_step_calls_session_steps_and_finds_nothing_left(app, entries):
    heard, kept = [], []

    @contrib.transaction(engine_options={"json_deserializer": lambda _: "custom"})
    def inner(session, name):
        kept.append(session)
        session.add(Entry(name))
        event.listen(session, "after_commit", lambda _: heard.append((name, entries())))
        return session.scalar(text("select '1'::jsonb"))

    @dbos.transaction
    def undone(connection):
        inner("undone")
        connection.execute("select 1 / 0")

    @dbos.transaction
    def outer(connection):
        with pytest.raises(psycopg.errors.DivisionByZero):
            undone()
        values = [inner("a"), connection.execute("select '1'::jsonb").fetchone()[0]]
        with pytest.raises(exc.ResourceClosedError):
            kept[0].execute(text("select"))
        return [*values, len(connection._notice_handlers)]

    with app:
        assert outer() == ["custom", 1, 0]
    assert heard == [("a", ["a"])]


def test_the_sessionmaker_and_its_engines_options_are_used(run, transaction, maker, engine, db):
    db.execute("create schema tenant; create table tenant.entry (like entry including all)")
    bound = engine(
        json_serializer=partial(json.dumps, default=str),
        execution_options={"schema_translate_map": {None: "tenant"}},
    )

    def book(session):
        session.add(Entry("a", {"price": Decimal("1.50")}))
        unflushed = session.scalar(sa.select(sa.func.count(Entry.id)))
        session.flush()
        detail = session.scalar(sa.select(Entry.detail))
        return [session.info, unflushed, detail, session.get_bind().dialect.default_schema_name]

    sessions = maker(info={"tenant": 7}, autoflush=False, autobegin=False)
    loads = partial(json.loads, object_hook=list)
    step = transaction(book, sessionmaker=sessions, engine_options={"json_deserializer": loads})
    sessions.configure(binds={Entry: bound})
    assert run(step) == [{"tenant": 7}, 0, ["price"], "public"]
    assert db.execute("select detail from tenant.entry").fetchall() == [({"price": "1.50"},)]


def test_an_engine_that_the_step_cannot_stand_in_for_is_refused(
    run, transaction, maker, engine, entries, is_async
):
    def book(session):
        session.add(Entry("a"))

    def listened(name, **options):
        made = engine()
        event.listen(getattr(made, "sync_engine", made), name, lambda *_, **__: None, **options)
        return maker(made)

    path = {"options": "-c search_path=tenant"}
    for sessions, cause in [
        (maker(engine({"dbname": "elsewhere"})), "has dbname 'elsewhere'"),
        (maker(engine({"host": "/nonexistent"})), "has host '/nonexistent'"),
        (maker(engine({"port": "1"})), "has port '1'"),
        (maker(engine({"user": "tenant"})), "has user 'tenant'"),
        (maker(engine(path)), "has options '-c search_path=tenant'"),
        (maker(engine(connect_args=path)), "has options '-c search_path=tenant'"),
        (maker(engine(connect_args={"server_settings": {"role": "a"}})), "with server_settings"),
        (maker(engine(**{"async_creator" if is_async else "creator": lambda: 1})), "a creator"),
        *[
            (listened(name), f"a {name} listener")
            for name in ("connect", "checkout", "do_connect", "begin", "before_cursor_execute")
        ],
        (listened("checkout", named=True), "a checkout listener"),
        (maker(engine(isolation_level="SERIALIZABLE")), "give isolation_level"),
        (maker(engine(), binds={Entry: engine()}), "cannot use Engine"),
    ]:
        with pytest.raises(dbos.InvalidArgument, match=cause):
            run(transaction(book, sessionmaker=sessions))
    assert entries() == []

    harmless = engine(
        pool_pre_ping=True,
        connect_args={"connect_timeout": 3, "sslmode": "prefer", "application_name": "shop"},
        execution_options={"isolation_level": "READ COMMITTED"},
    )
    run(transaction(book, sessionmaker=maker(harmless)))
    assert entries() == ["a"]


def test_a_sessionmaker_of_another_dialect_or_of_a_connection_is_refused(app, database_url):
    url = sa.make_url(database_url).set(drivername="postgresql+psycopg")
    with app, sa.create_engine(url, poolclass=sa.NullPool).connect() as connection:
        for bind, cause in [(sa.create_engine("sqlite://"), "sqlite"), (connection, "Connection")]:
            step = contrib.transaction(sessionmaker=orm.sessionmaker(bind), name="book")
            with pytest.raises(dbos.InvalidArgument, match=cause):
                step(lambda session: None)()


def test_the_options_of_session_connection_hold_for_that_step(run, transaction, db, entries):
    db.execute("create schema tenant; create table tenant.entry (like entry including all)")

    @transaction
    def book(session, schema):
        if schema:
            session.connection(execution_options={"schema_translate_map": {None: schema}})
        session.add(Entry(str(schema)))

    run(book, "tenant")
    run(book, None)
    assert entries() == ["None"]
    assert db.execute("select text from tenant.entry").fetchall() == [("tenant",)]


def test_an_object_from_outside_is_added_again_by_a_retry_or_refused(run, transaction, db, entries):
    db.execute(f"""
        create sequence commits;
        create function conflict() returns trigger language plpgsql as $body$ begin
            if nextval('commits') = 1 then execute $fail$ {FAIL.format("40001")} $fail$; end if;
            return null;
        end $body$;
        create constraint trigger conflict after insert on entry initially deferred
        for each row execute function conflict()
    """)

    @transaction
    def save(session, objects):
        session.add_all(objects)

    run(save, [entry := Entry("a")])
    assert entries() == ["a"]
    # A rollback would forget this change, and the retry would commit nothing.
    entry.text = "b"
    with pytest.raises(dbos.InvalidArgument, match="cannot take the stored object Entry"):
        run(save, [entry])


def test_a_savepoint_is_no_commit_to_listeners(run, transaction, entries):
    heard = []

    @transaction
    def inner(session):
        session.add(Entry("a"))

    @transaction
    def outer(session):
        event.listen(session, "after_commit", lambda _: heard.append(entries()))
        call(inner)
        with session.begin_nested():
            session.add(Entry("b"))

    run(outer)
    assert heard == [["a", "b"]]


def test_bulk_writes_streamed_reads_and_hstore_work(run, transaction, db):
    db.execute("create extension hstore")

    def book(session):
        session.add_all(entries := [Entry(str(number)) for number in range(5)])
        session.flush()
        for entry in entries:
            entry.account_id = 1
        rows = session.scalars(sa.select(Entry.account_id).execution_options(yield_per=2))
        return [sum(rows), session.scalar(sa.select(sa.cast({"a": 'b "c"'}, HSTORE)))]

    assert run(transaction(book)) == [5, {"a": 'b "c"'}]


def test_an_engines_first_step_takes_no_snapshot_before_its_body(run, transaction, db):
    def count(session):
        db.execute("update account set balance = 5")
        session.execute(text("lock table account"))
        return session.get(Account, 1).balance

    new_engine = {"logging_name": "first"}
    assert run(transaction(count, isolation_level="serializable", engine_options=new_engine)) == 5


def test_an_async_session_enqueues_sends_and_is_guarded(app, entries):
    app.workflow(name="inbox")(lambda: dbos.recv())

    @contrib.transaction
    async def announce(session: AsyncSession, name):
        session.add(Entry(name))
        await app.enqueue_async("inbox", workflow_id=name, connection=session)
        await app.send_async(name, "hello", connection=session)
        if name == "commit":
            await session.commit()
        elif name == "begin":
            async with session.begin():
                pass
        elif name == "timeout":
            with suppress(TimeoutError):
                async with asyncio.timeout(0.05):
                    await session.execute(text("select pg_sleep(60)"))

    @app.workflow
    async def pay():
        names = ["a", "b", "commit", "begin", "timeout"]
        results = await asyncio.gather(*map(announce, names), return_exceptions=True)
        return [type(each).__name__ for each in results]

    with app:
        assert pay.start().result(30) == ["NoneType"] * 2 + ["InvalidArgument"] * 3
        assert app.retrieve_workflow("a").result() == "hello"
        with pytest.raises(dbos.WorkflowNotFound):
            app.retrieve_workflow("commit")
    assert entries() == ["a", "b"]


def test_nested_steps_cannot_overlap(app, entries):
    @contrib.transaction
    async def inner(session, *names):
        session.add(Entry(names[0]))
        if names[1:]:
            await inner(*names[1:])

    @contrib.transaction
    async def outer(session):
        return await asyncio.gather(inner("a", "b"), inner("c"), return_exceptions=True)

    with app:
        first, second = asyncio.run(outer())
    assert (first, entries()) == (None, ["a", "b"])
    assert "one at a time" in str(second)


def test_a_replay_catches_the_same_error_and_repeats_nothing(app, crash_once, entries):
    app.workflow(name="inbox")(lambda: "served")
    bodies = []

    class Books:
        @contrib.transaction
        def book(self, session: orm.Session, name: str) -> tuple[str, int]:
            bodies.append(name)
            app.enqueue("inbox", workflow_id=name, connection=session)
            session.add(Entry(name))
            return name, 1

    @app.workflow
    def pay():
        pair = Books().book("a")
        with pytest.raises(exc.IntegrityError, match="duplicate") as caught:
            Books().book("a")
        crash_once()
        return [pair == ("a", 1), isinstance(caught.value.orig, psycopg.errors.UniqueViolation)]

    with app:
        assert pay() == [True, True]
        assert app.retrieve_workflow("a").result() == "served"
    assert (bodies, entries()) == (["a", "a"], ["a"])
    assert list(inspect.signature(Books().book).parameters) == ["name"]


def test_mistakes_in_a_declaration_are_named():
    for declare, cause in [
        (lambda: contrib.transaction(lambda: None), "must be the session"),
        (lambda: contrib.transaction(orm.sessionmaker()), "by name"),
        (lambda: contrib.transaction(engine_options={"pool_size": 1}), "cannot have pool_size"),
        (lambda: contrib.transaction(lambda session: (yield)), "generator"),
        (
            lambda: contrib.transaction(sessionmaker=async_sessionmaker())(lambda session: None),
            "not async_sessionmaker",
        ),
    ]:
        with pytest.raises(dbos.InvalidArgument, match=cause):
            declare()


def test_type_checkers_see_the_signature_without_the_session():
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--follow-imports=silent",
        Path(__file__).with_name("typed_usage.py"),
    ]
    checked = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout

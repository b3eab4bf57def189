"""Tests that need Django configured. test_django_transactions.py runs them in a new process."""

import inspect
import itertools
from contextlib import nullcontext
from functools import partial

import psycopg
import pytest
from django.db import DataError, IntegrityError, connection, connections
from django.db.models import F
from django.db.transaction import TransactionManagementError, atomic, on_commit, set_rollback

import dbos_pg as dbos
from dbos_pg.contrib.django import transaction
from tests.contrib.django_transactions.project import URL, Account, Entry
from tests.support import wait_until

KILL = "select pg_terminate_backend(pg_backend_pid())"
FAIL = "do $$ begin raise exception 'lost' using errcode = '{}'; end $$"
functions, numbers = {}, itertools.count()
app = dbos.DBOS("shop")


@app.workflow(max_recovery_attempts=1)
def calls(number):
    return functions[number]()


@app.workflow
async def starts(number):
    handles = [functions[number].start(text) for text in "ab"]
    return [await handle.result_async() for handle in handles]


@app.workflow
def inbox():
    return dbos.recv()


def start(function, workflow=calls):
    functions[number := next(numbers)] = function
    return workflow.start(number)


def run(function):
    return start(function).result(timeout=30)


def execute(statement, alias="default"):
    with connections[alias].cursor() as cursor:
        cursor.execute(statement)
        return cursor.description and cursor.fetchone()[0]


def replace_commit(driver, commit):
    driver.__class__ = type("Faulty", (type(driver),), {"commit": staticmethod(commit)})


def add(text, alias="default", **fields):
    return Entry.objects.using(alias).create(text=text, **fields)


@pytest.fixture(scope="module", autouse=True)
def _launched():
    with app:
        yield
    connections["pooled"].close_pool()


@pytest.fixture(autouse=True)
def db():
    with psycopg.connect(URL, autocommit=True) as db:
        yield db
        db.execute("delete from entry; update account set balance = 0")


@pytest.fixture
def entries(db):
    return lambda: [text for (text,) in db.execute("select text from entry order by text")]


@pytest.mark.parametrize("alias", ["default", "kept", "pooled"])
def test_conflicts_and_lost_connections_commit_once(db, entries, alias):
    troubles = ["conflict", "deadlock", "killed", "swallowed", "in commit", "stale", "none"]
    hooks = []

    @transaction(using=alias, isolation_level="serializable")
    def book():
        add(trouble := troubles.pop(0), alias)
        on_commit(lambda: hooks.append((trouble, entries())), using=alias)
        driver = connections[alias].connection
        if trouble == "conflict":
            db.execute("update account set balance = balance + 10")
        elif trouble == "deadlock":
            execute(FAIL.format("40P01"), alias)
        elif trouble == "killed":
            execute(KILL, alias)
        elif trouble == "stale":
            db.execute("select dbos._disown(array[%s], false)", [dbos.workflow_id()])
        Account.objects.using(alias).update(balance=F("balance") + 1)
        if trouble == "swallowed":
            with pytest.raises(Exception, match="terminating"):
                execute(KILL, alias)
        elif trouble == "in commit":
            replace_commit(driver, lambda: driver.execute(KILL))
        return trouble

    assert run(book) == "none"
    assert hooks == [("none", ["none"])]
    assert db.execute("select balance from account").fetchall() == [(11,)]


def test_a_commit_whose_reply_is_lost_stands_and_runs_its_hooks(entries):
    seen = []

    @transaction
    def book():
        seen.append(add("a").text)
        on_commit(lambda: seen.append(Entry.objects.count()))
        driver = connection.connection
        replace_commit(driver, lambda: (psycopg.Connection.commit(driver), driver.execute(KILL)))
        return "booked"

    assert (run(book), seen, entries()) == ("booked", ["a", 1], ["a"])


def test_kept_connections_that_were_terminated_are_replaced(db):
    book = transaction(using="kept", name="book")(
        lambda: execute("select pg_backend_pid()", "kept")
    )

    def twice():
        first, same = book(), book()
        db.execute("select pg_terminate_backend(%s, 10000)", [first])
        return first == same != book()

    assert run(twice)


def test_a_step_closes_the_connection_that_it_or_its_hook_opened(db):
    pids = []

    @transaction
    def look():
        pids.append(execute("select pg_backend_pid()"))
        on_commit(lambda: pids.append(execute("select pg_backend_pid()")))

    run(look)
    assert len(pids) == 2
    alive = "select from pg_stat_activity where pid = any(%s)"
    wait_until(lambda: not db.execute(alive, [pids]).rowcount)


def swallow(action, kind):
    with pytest.raises(kind):
        action()


@pytest.mark.parametrize(
    ("mistake", "kind", "cause"),
    [
        (lambda: {}["key"], KeyError, "key"),
        (lambda: add("a"), IntegrityError, "duplicate"),
        (lambda: add("b", account_id=9).id, IntegrityError, "foreign key"),
        (lambda: set_rollback(True), dbos.InvalidArgument, "set_rollback"),
        (lambda: swallow(lambda: add("a"), IntegrityError), dbos.InvalidArgument, "atomic"),
        (lambda: swallow(lambda: execute("select 1/0"), DataError), dbos.InvalidArgument, "atomic"),
        (lambda: connection.commit(), TransactionManagementError, "forbidden"),
        (lambda: connection.close(), dbos.InvalidArgument, "cannot commit"),
        (lambda: (execute("rollback"), add("b").id), dbos.InvalidArgument, "ended its own"),
        (lambda: add("b", "kept"), dbos.InvalidArgument, "cannot write through 'kept'"),
        (lambda: add("b"), dbos.SerializationError, "Entry"),
        (lambda: Entry.objects.all(), dbos.SerializationError, "QuerySet"),
        (transaction(using="kept", name="x")(lambda: 1), dbos.InvalidArgument, "cannot join"),
        (dbos.transaction(name="x")(lambda _: 1), dbos.InvalidArgument, "cannot join"),
        (
            transaction(isolation_level="serializable", name="x")(lambda: 1),
            dbos.InvalidArgument,
            "cannot join a transaction that is read committed",
        ),
    ],
)
def test_a_body_that_cannot_commit_fails_and_writes_nothing(entries, mistake, kind, cause):
    hooks = []

    @transaction
    def book():
        add("a")
        on_commit(lambda: hooks.append("ran"))
        return mistake()

    with pytest.raises(kind, match=cause):
        run(book)
    assert (entries(), hooks) == ([], [])


@pytest.mark.parametrize("around", [nullcontext, partial(atomic, "kept")])
@pytest.mark.parametrize(
    "statement",
    [
        "with new as (select 'a' as text) insert into entry (text) select text from new",
        "with new as (insert into entry (text) values ('a') returning id) select id from new",
        "select 1; insert into entry (text) values ('a')",
        "do $$ begin insert into entry (text) values ('a'); end $$",
        "select dbos.enqueue('inbox')",
        psycopg.sql.SQL("insert into entry (text) values ('a')"),
    ],
)
def test_no_statement_writes_through_another_alias(entries, statement, around):
    @transaction
    def book():
        with around():
            execute(statement, "kept")

    with pytest.raises(dbos.InvalidArgument, match="cannot write through 'kept'"):
        run(book)
    assert entries() == []


def test_another_alias_reads_in_a_step_and_writes_after_it(db, entries):
    db.execute("insert into entry (text) values ('a'), ('b')")

    @transaction
    def look():
        with atomic("kept"):
            with pytest.raises(DataError), atomic("kept"):
                execute("select 1 / 0", "kept")
            assert execute("select 'insert'", "kept") == "insert"
        return len(list(Entry.objects.using("kept").iterator(chunk_size=1)))

    assert look() == 2
    add("c", "kept")
    with atomic("kept"):
        assert look() == 3
        add("d", "kept")
        assert look() == 4
        add("e", "kept")
    assert entries() == list("abcde")


def test_another_kind_of_database_is_guarded_too():
    execute("create table note (text text)", "sqlite")
    look = transaction(name="look")(lambda statement: execute(statement, "sqlite"))
    for statement in ["replace into note values (1)", "with a as (select 1) delete from note"]:
        with pytest.raises(dbos.InvalidArgument, match="cannot write through 'sqlite'"):
            look(statement)
    assert look("with a as (select replace('a', 'a', 'b')) select * from a") == "b"


def test_an_old_conflict_is_not_taken_for_the_cause_of_a_later_error(db):
    attempts = []

    @transaction(isolation_level="repeatable read")
    def book():
        attempts.append(account := Account.objects.get())
        if len(attempts) == 1:
            db.execute("update account set balance = 1")
        else:
            set_rollback(True)
        account.save()

    with pytest.raises(TransactionManagementError):
        run(book)
    assert len(attempts) == 2


def test_a_hook_that_raises_is_logged_and_hooks_take_no_step_ids(db, entries, caplog):
    @transaction
    def book():
        add("a")
        on_commit(lambda: execute(FAIL.format("40001")))
        on_commit(lambda: inbox.options(workflow_id="hooked").start())
        return "booked"

    handle = start(lambda: [book(), dbos.run_step("next", dbos.step_id)])
    assert (handle.result(), entries()) == (["booked", 1], ["a"])
    assert "after its transaction had committed" in caplog.text
    app.send("hooked", "hello")
    assert app.retrieve_workflow("hooked").result() == "hello"


@pytest.mark.parametrize("alias", ["empty", "installed"])
def test_an_alias_of_another_database_is_refused(alias):
    @transaction(using=alias)
    def book():
        execute("create table stray ()", alias)

    with pytest.raises(dbos.InvalidArgument, match="book leads to another database"):
        run(book)
    assert execute("select to_regclass('stray')", alias) is None
    connections[alias].close()


def test_an_alias_that_stays_read_only_or_away_parks_the_workflow(caplog):
    steps = [transaction(using=each, name=each)(lambda: 1) for each in ("replica", "absent")]
    for handle in [start(step) for step in steps]:
        with pytest.raises(dbos.WorkflowParked):
            handle.result(timeout=60)
    assert "not the connection of replica: it is read-only" in caplog.text
    assert 'database "absent" does not exist' in caplog.text


def test_a_read_only_session_is_replaced(entries):
    book = transaction(using="kept", name="book")(lambda: add("a", "kept").text)

    def pay():
        execute("set default_transaction_read_only = on", "kept")
        return book()

    assert (run(pay), entries()) == ("a", ["a"])


def test_the_aliass_isolation_level_is_the_default():
    show = transaction(using="strict", name="show")
    assert run(show(lambda: execute("show transaction_isolation", "strict"))) == "serializable"


def test_nested_transactions_and_savepoints_join_in_or_out_of_a_workflow(entries):
    hooks = []

    @transaction
    def inner(text, fails=False):
        add(text)
        on_commit(lambda: hooks.append(text))
        if fails:
            raise KeyError(text)

    @transaction
    def outer(text):
        inner(text)
        with pytest.raises(KeyError):
            inner("undone", fails=True)
        with pytest.raises(IntegrityError), atomic():
            add(text)
        assert text not in hooks
        return Entry.objects.using("kept").filter(text=text).count()

    assert [run(lambda: outer("inside")), outer("outside")] == [0, 0]
    assert run(lambda: dbos.run_step("plain", outer, "plain")) == 0
    with atomic():
        outer("undone too")
        set_rollback(True)
    with atomic():
        outer("request")
        assert "request" not in entries() + hooks
    assert entries() == hooks == ["inside", "outside", "plain", "request"]


def test_a_conflict_in_the_callers_transaction_is_the_callers():
    book = transaction(name="book")(lambda: execute(FAIL.format("40001")))
    with pytest.raises(Exception, match="lost"), atomic():
        book()


def test_it_is_refused_where_it_could_not_commit_with_its_caller(entries):
    book = transaction(name="book")(lambda: add("a").id)
    with pytest.raises(dbos.InvalidArgument, match="in a transaction already"):
        run(atomic()(lambda: book()))
    with pytest.raises(dbos.InvalidArgument, match="cannot join"):
        run(dbos.transaction(name="outer")(lambda _: book()))
    with pytest.raises(dbos.InvalidArgument, match="needs AUTOCOMMIT"):
        transaction(using="manual", name="book")(lambda: add("a", "manual").id)()
    assert entries() == []


def test_an_async_workflow_starts_it(entries):
    book = transaction(name="book")(lambda text: add(text).text)
    assert start(book, starts).result() == entries() == ["a", "b"]


def test_starts_and_sends_commit_with_the_step():
    @transaction
    def announce(name):
        inbox.options(workflow_id=name, connection=connection).start()
        app.send(name, "hello", connection=connection)
        return {"kept": None}[name]

    with pytest.raises(KeyError):
        run(lambda: announce("dropped"))
    run(lambda: announce("kept"))
    assert app.retrieve_workflow("kept").result() == "hello"
    with pytest.raises(dbos.WorkflowNotFound):
        app.retrieve_workflow("dropped")


def test_it_keeps_the_functions_signature_and_hints():
    class Books:
        @transaction
        def pair(self, first: int, *, _connection: int = 2) -> tuple[int, int]:
            return first, _connection

    assert list(inspect.signature(Books().pair).parameters) == ["first", "_connection"]
    assert run(lambda: Books().pair(1, _connection=3) == (1, 3))

    async def book(): ...

    with pytest.raises(dbos.InvalidArgument, match=r"book\.start"):
        transaction(book)
    with pytest.raises(dbos.InvalidArgument, match="using='kept'"):
        transaction("kept")

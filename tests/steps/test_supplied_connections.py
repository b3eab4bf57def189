"""`connect=` and `current_transaction()`, with psycopg alone."""

from contextlib import contextmanager, nullcontext, suppress
from functools import partial

import psycopg
import pytest

import dbos_pg as dbos
from tests.workflows.helpers import column

INSERT = "insert into ledger values (%s)"
FAIL = "do $$ begin raise exception 'lost' using errcode = '40001'; end $$"


@pytest.fixture
def ledger(db):
    db.execute("create table ledger (entry text)")
    return lambda: column(db, "select entry from ledger order by entry")


def test_a_step_on_a_supplied_connection_commits_once(
    app, database_url, ledger, crash_once, caplog
):
    entries = ["conflict", "kept"]

    @contextmanager
    def connect():
        with psycopg.connect(database_url) as connection:
            yield connection
            connection.execute(FAIL)

    @dbos.transaction(connect=connect)
    def book(connection):
        connection.execute(INSERT, [entry := entries.pop(0)])
        if entry == "conflict":
            connection.execute(FAIL)
        return entry

    @app.workflow
    def pay():
        entry = book()
        crash_once()
        return entry

    with app:
        assert [pay()] == ledger() == ["kept"]
    assert "failed after its commit" in caplog.text


def test_a_connection_that_cannot_serve_is_refused(database_url, ledger):
    @contextmanager
    def swallowing():
        with suppress(KeyError), psycopg.connect(database_url) as connection:
            yield connection

    def book(connection):
        connection.execute(INSERT, ["a"])
        raise KeyError

    for connect, cause in [
        (partial(psycopg.connect, database_url, autocommit=True), "autocommit off"),
        (suppress, "psycopg 3's"),
        (swallowing, "swallowed"),
        (database_url, "must be a function"),
    ]:
        with pytest.raises(dbos.InvalidArgument, match=cause):
            dbos.transaction(connect=connect)(book)()
    assert ledger() == []


@pytest.mark.parametrize("verb", ["commit", "rollback"])
def test_a_body_cannot_end_the_transaction_of_a_supplied_connection(
    app, database_url, ledger, verb
):
    @dbos.transaction(connect=partial(psycopg.connect, database_url))
    def book(connection):
        connection.execute(INSERT, ["before"])
        getattr(connection, verb)()
        connection.execute(INSERT, ["after"])

    pay = app.workflow(name="pay")(lambda: book())
    with app:
        for way in (pay, book):
            with pytest.raises(dbos.InvalidArgument, match="a transaction step cannot"):
                way()
            assert ledger() == []


def test_a_nested_step_is_undone_though_its_manager_makes_no_savepoint(connect, ledger):
    own = connect(autocommit=False)
    transaction = dbos.transaction(connect=lambda: nullcontext(own))

    @transaction
    def inner(connection):
        connection.execute(INSERT, ["undone"])
        raise KeyError

    @transaction
    def outer(connection):
        connection.execute(INSERT, ["kept"])
        with pytest.raises(KeyError):
            inner()

    outer()
    assert ledger() == ["kept"]


def test_on_end_hears_how_each_attempt_and_savepoint_ended(app, flavour, ledger):
    heard, attempts = [], ["conflict", "kept"]

    def listen(name):
        def callback(error):
            heard.append((name, depth, error is None, dbos.workflow_id(), ledger()))
            if isinstance(error, KeyError):
                raise LookupError("replaced")

        depth = dbos.current_transaction().depth
        dbos.current_transaction().on_end(callback)

    @dbos.transaction
    @flavour
    def inner(connection):
        listen("inner")
        yield connection.execute(INSERT, ["inner"])
        raise KeyError

    @dbos.transaction
    @flavour
    def book(connection):
        listen(name := attempts.pop(0))
        yield connection.execute(INSERT, [name])
        if name == "conflict":
            yield connection.execute(FAIL)
        with pytest.raises(LookupError, match="replaced"):
            yield inner()

    @app.workflow
    @flavour
    def pay():
        yield book()
        return dbos.current_transaction()

    with app:
        assert pay.start().result() is None
    assert heard == [
        ("conflict", 0, False, None, []),
        ("inner", 1, False, None, []),
        ("kept", 0, True, None, ["kept"]),
    ]

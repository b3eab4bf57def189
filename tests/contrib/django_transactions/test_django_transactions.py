import signal

import psycopg
import pytest

from dbos_pg.db.installer import install
from tests.support import wait_until

HERE = "tests.contrib.django_transactions"


def test_the_scenarios_pass(python, empty_database_url, server):
    with psycopg.connect(server.url(), autocommit=True) as connection:
        connection.execute("create database installed")
        try:
            with psycopg.connect(server.url("installed"), autocommit=True) as other:
                install(other)
            process = python(
                *("-m", "pytest", "-q", "--tb=short", "--noconftest", "-p", "no:cacheprovider"),
                f"{HERE.replace('.', '/')}/scenarios.py",
                EMPTY_URL=empty_database_url,
                INSTALLED_URL=server.url("installed"),
            )
            assert process.wait(100) == 0
        finally:
            connection.execute("drop database installed with (force)")


def outcome(db):
    ended = "select output from dbos.workflows where status = 'SUCCESS'"
    [(pid,)] = wait_until(lambda: db.execute(ended).fetchall())
    assert db.execute("select text, balance from entry, account").fetchall() == [(str(pid), 1)]
    return pid


@pytest.mark.parametrize("place", ["body", "commit"])
def test_a_killed_worker_leaves_one_row(python, db, place):
    first = python("-m", f"{HERE}.worker", SIGNAL="SIGKILL", SIGNAL_AT=place)
    assert first.wait(60) == -signal.SIGKILL
    second = python("-m", f"{HERE}.worker")
    assert outcome(db) == (second if place == "body" else first).pid


def test_a_frozen_worker_loses_its_transaction_and_its_locks(python, db):
    python("-m", f"{HERE}.worker", SIGNAL="SIGSTOP", SIGNAL_AT="body", LEASE="2")
    holds = "select from pg_locks where relation = 'entry'::regclass and database = %s"
    [(database,)] = db.execute("select oid from pg_database where datname = current_database()")
    wait_until(lambda: db.execute(holds, [database]).rowcount)
    second = python("-m", f"{HERE}.worker")
    assert outcome(db) == second.pid

"""Statements that go straight through libpq fare as they would on a psycopg cursor."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from dbos_pg.db.connection import connection_settings, open_connection
from dbos_pg.db.statements import MOST_PREPARED
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until_blocked

LOCK = "select pg_advisory_lock(1)"
PREPARED = "select count(*) from pg_prepared_statements"


@pytest.fixture
def connection(database_url):
    with closing(open_connection(connection_settings(database_url))) as connection:
        yield connection


def test_one_statement_takes_values_of_changing_types(connection):
    for number in (1, 2**20, None, 2**40, 1):
        rows = connection.rows("select %s::bigint, %s::text[], '100%%s'", [number, ["é", None]])
        assert rows == [(number, ["é", None], "100%s")]


def test_a_value_larger_than_the_sockets_buffers_goes_and_comes_whole(connection):
    text = "0123456789" * 1_000_000
    assert connection.rows("select %s::text", [text]) == [(text,)]


def test_a_commit_that_fails_is_not_hidden_by_the_rows_before_it(connection):
    connection.execute("create temp table once (id integer unique deferrable initially deferred)")
    with pytest.raises(psycopg.errors.UniqueViolation):
        connection.rows("insert into once values (1), (1) returning id", [])
    assert connection.rows("select count(*) from once", []) == [(0,)]


def test_a_statement_that_the_session_has_lost_is_prepared_again(connection):
    assert connection.rows("select 1", []) == [(1,)]
    connection.execute("do $$ begin execute 'deallocate all'; end $$")
    assert connection.rows("select 1", []) == [(1,)]


def test_a_session_keeps_only_so_many_statements(connection):
    for number in range(MOST_PREPARED + 10):
        assert connection.rows(f"select {number}, %s", ["a"]) == [(number, "a")]
    assert connection.rows(PREPARED, []) == [(MOST_PREPARED,)]


def test_none_is_prepared_behind_a_pooler(database_url):
    settings = connection_settings(database_url, pool_mode="transaction")
    with closing(open_connection(settings)) as connection:
        assert connection.rows(PREPARED, []) == [(0,)]


def test_a_session_that_is_ended_gives_the_servers_reason(connection, db):
    db.execute(LOCK)
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(connection.rows, LOCK, [])
        wait_until_blocked(db, connection)
        db.execute("select pg_terminate_backend(%s)", [connection.pid])
        assert isinstance(waiting.exception(), psycopg.errors.AdminShutdown)
    assert connection.closed


def test_silence_ends_a_call_and_its_connection(database_url):
    with Proxy(database_url) as proxy:
        connection = open_connection(connection_settings(proxy.url, pool_mode="session"))
        connection.patience = 0.2
        proxy.stall_reply(to=b"marked")
        with pytest.raises(psycopg.OperationalError, match="silent"):
            connection.rows("select %s::text", ["marked"])
    assert connection.closed


def test_ctrl_c_cancels_the_statement_and_leaves_the_connection_usable(connection, db):
    def interrupt():
        wait_until_blocked(db, connection)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    db.execute(LOCK)
    usual = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with ThreadPoolExecutor() as threads:
            threads.submit(interrupt)
            with pytest.raises(KeyboardInterrupt):
                connection.rows(LOCK, [])
    finally:
        signal.signal(signal.SIGUSR1, usual)
    assert connection.rows("select 1", []) == [(1,)]


def test_a_rollback_leaves_no_errors_in_the_servers_log(connection, server):
    assert connection.rows("select 1", []) == [(1,)]
    [(name,)] = connection.execute("select name from pg_prepared_statements", prepare=False)
    with connection.transaction(force_rollback=True):
        connection.rows("select 2", [])
    assert connection.rows("select 1", []) == [(1,)]
    assert name not in server.log_file.read_text(errors="replace")

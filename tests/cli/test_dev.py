import shlex
import signal
import sys

import psycopg
import pytest

from dbos_pg.devserver import DevServer, DevServerError
from tests.support import wait_until
from tests.support.processes import DBOS_PG

CONNECT = """
import os, signal, sys, psycopg
db = psycopg.connect(os.environ["DBOS_DATABASE_URL"], autocommit=True)
"""


def dev_running(code):
    return (*DBOS_PG, "dev", "--", sys.executable, "-c", CONNECT + code)


def exported_url(dev):
    _export, assignment = shlex.split(wait_until(lambda: dev.output))
    return assignment.removeprefix("DBOS_DATABASE_URL=")


def test_runs_a_command_on_data_that_stays(spawn, tmp_path):
    first = spawn(*dev_running("db.execute('create table kept as table dbos.dbos_migrations')"))
    assert first.wait() == 0
    assert "postgresql://" in first.log

    second = spawn(*dev_running("print(*db.execute('table kept').fetchone()); sys.exit(3)"))
    assert (second.wait(), second.output) == (3, "125\n")

    assert (tmp_path / ".dbos" / ".gitignore").read_text() == "*\n"
    assert not (tmp_path / ".dbos" / "data" / "postmaster.pid").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_without_a_command_it_serves_until_a_signal(spawn, number):
    dev = spawn(*DBOS_PG, "dev")
    url = exported_url(dev)
    with psycopg.connect(url) as connection:
        assert connection.execute("table dbos.dbos_migrations").fetchall() == [(125,)]

    dev.send_signal(number)

    assert dev.wait() == 0
    with pytest.raises(psycopg.OperationalError):
        psycopg.connect(url)


@pytest.mark.parametrize("stop", ["press_ctrl_c", "terminate"])
def test_an_interrupted_command_keeps_its_database_until_it_ends(spawn, stop):
    code = """
stops = {signal.SIGINT, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, stops)
print("waiting", file=sys.stderr, flush=True)
signal.sigwait(stops)
print(*db.execute("select 'goodbye' from pg_sleep(0.3)").fetchone())
"""
    dev = spawn(*dev_running(code))
    dev.wait_for_log("waiting")

    getattr(dev, stop)()

    assert (dev.wait(), dev.output) == (0, "goodbye\n")


def test_a_killed_command_gives_the_status_that_a_shell_would(spawn):
    assert spawn(*dev_running("os.kill(os.getpid(), signal.SIGKILL)")).wait() == 137


def test_an_unknown_command_is_reported(spawn):
    dev = spawn(*DBOS_PG, "dev", "--", "no-such-program")

    assert dev.wait() == 1
    assert dev.log.splitlines()[-1].startswith("error: cannot run no-such-program")


def test_a_first_start_that_fails_leaves_its_directory_ignored(run, tmp_path, monkeypatch):
    def fail(server):
        raise DevServerError("initdb failed")

    monkeypatch.setattr(DevServer, "_create_cluster", fail)

    assert run("dev --directory", str(tmp_path / "new")).status == 1
    assert (tmp_path / "new" / ".gitignore").read_text() == "*\n"


def test_a_directory_that_cannot_be_made_is_reported(spawn, tmp_path):
    (tmp_path / "file").touch()
    dev = spawn(*DBOS_PG, "dev", "--directory", "file/data")

    assert dev.wait() == 1
    assert dev.log.startswith("error: cannot keep a database in")

"""Under the fixtures, nothing reaches the database that the environment names."""

import sys

from tests.sql.engine import call, contents

USERS_TESTS = """
import os, subprocess, sys
import psycopg, pytest
import dbos_pg as dbos

REAL = os.environ["DBOS_DATABASE_URL"]
client = dbos.Client()
# Already connected, as one in a fixture of wider scope may be.
client.list_workflows()
app = dbos.DBOS("shop", REAL, direct_url=REAL)
app.queue("app")


@pytest.fixture
def earlier():
    with dbos.Client() as client:
        client.register_queue("set-up")
        yield
        client.register_queue("tear-down")


@pytest.mark.parametrize("turn", range(2))
def test_it(earlier, dbos_clock, dbos_database_url, turn):
    assert "DBOS_DIRECT_URL" not in os.environ
    client.register_queue("import")
    with app, dbos.DBOS("other") as other, dbos.Client() as new:
        other.queue("other")
        new.register_queue("new")
    subprocess.run([sys.executable, "-m", "dbos_pg", "queue", "register", "command"], check=True)
    with psycopg.connect(dbos_database_url) as db:
        names = {name for (name,) in db.execute("select name from dbos.queues")}
    assert names == {"set-up", "import", "app", "other", "new", "command"}


def test_afterwards_all_is_as_it_was():
    assert os.environ["DBOS_DATABASE_URL"] == os.environ["DBOS_DIRECT_URL"] == REAL
    assert [each.workflow_id for each in client.list_workflows()] == ["real"]
"""


def test_the_real_database_is_left_alone(spawn, tmp_path, server, database_url, db):
    call(db, "enqueue", "job", workflow_id="real", application="shop")
    before = contents(db)
    (tmp_path / "test_it.py").write_text(USERS_TESTS)
    environment = {
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "DBOS_TEST_DATABASE_URL": server.url(),
        "DBOS_DATABASE_URL": database_url,
        "DBOS_DIRECT_URL": database_url,
    }
    status = spawn(sys.executable, "-m", "pytest", "-p", "dbos_pg", env=environment).wait(300)
    assert contents(db) == before
    assert status == 0

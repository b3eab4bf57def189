"""The plugin as a user's project gets it."""

import re
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def run_pytest(spawn, tmp_path):
    def run_pytest(code, **env):
        (tmp_path / "test_it.py").write_text(code)
        # By its entry point, but without the other plugins here, one of which loads psycopg.
        env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        assert spawn(sys.executable, "-m", "pytest", "-p", "dbos_pg", env=env).wait() == 0

    return run_pytest


def test_costs_nothing_until_it_is_used(run_pytest):
    run_pytest("""
import sys

def test_it(pytestconfig):
    assert pytestconfig.pluginmanager.get_plugin("dbos_pg").dbos_clock
    assert not {"dbos_pg", "psycopg", "pydantic"} & set(sys.modules)
""")


def test_the_documented_examples_pass_on_a_private_server(run_pytest, tmp_path):
    trial, billing, faking = re.findall(
        r"```python\n(.*?)```", (DOCS / "testing.md").read_text(), re.S
    )
    (tmp_path / "billing.py").write_text(billing)
    run_pytest(trial + faking)


def test_a_named_server_gives_fresh_databases_and_is_left_clean(run_pytest, server, db):
    code = f"""
import psycopg, pytest

@pytest.mark.parametrize("turn", range(2))
def test_it(dbos_database_url, turn):
    with psycopg.connect(dbos_database_url) as db:
        assert db.info.host == {server.host!r}
        db.execute("create table mine as select * from dbos.workflows")
"""
    run_pytest(code, DBOS_TEST_DATABASE_URL=server.url())
    assert not db.execute("select from pg_database where datname ~ '^dbos_test_'").fetchall()


def test_a_fixture_names_the_schema(run_pytest):
    run_pytest("""
import pytest
import dbos_pg as dbos

app, client = dbos.DBOS("shop", migrate=False), dbos.Client(schema="Team A")

@app.workflow
def nap():
    dbos.sleep(86400)

@pytest.fixture(scope="session")
def dbos_schema():
    return "Team A"

def test_it(dbos_launch, dbos_clock):
    dbos_launch(app)
    nap.start()
    dbos_clock.advance(86401, timeout=60)
    assert [each.status for each in client.list_workflows()] == ["SUCCESS"]
    with pytest.raises(dbos.InvalidArgument, match="dbos_clock is not"):
        dbos_launch(dbos.DBOS("elsewhere", schema="other"))
""")

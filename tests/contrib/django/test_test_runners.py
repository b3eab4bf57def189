"""The cases in project/shop, under each of the runners that users have."""

import re

import django
import pytest

CASES = ["shop.workflow_cases", *(["shop.task_cases"] if django.VERSION >= (6,) else [])]


@pytest.fixture
def real_database(connect, empty_database_url):
    """Nothing may be left in it, and no test database beside it."""
    yield empty_database_url
    db = connect(empty_database_url)
    assert db.execute("select to_regnamespace('dbos')").fetchone() == (None,)
    left = (
        "select datname from pg_database where datname like 'test\\_' || current_database() || '%'"
    )
    assert db.execute(left).fetchall() == []


@pytest.mark.parametrize("options", [[], ["--parallel", "2"]], ids=["serial", "parallel"])
def test_djangos_runner(new_project, real_database, options):
    new_project.database["CONN_MAX_AGE"] = None
    cases = CASES[:1] if options else CASES
    output = new_project.run("test", *cases, *options, DBOS_DATABASE_URL=real_database)
    assert re.search(r"^Ran \d\d tests.*\n\nOK$", output, re.M)


def test_a_run_with_no_test_database_is_kept_from_the_real_one(new_project, real_database):
    assert "\nOK" in new_project.run("test", "shop.plain_cases")


def test_pytest_django(new_project, real_database):
    new_project.database["OPTIONS"]["pool"] = True
    pytest_run = new_project.python("-m", "pytest", "shop/pytest_cases.py")
    assert pytest_run.wait(100) == 0
    assert "7 passed" in pytest_run.output

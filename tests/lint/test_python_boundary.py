import pytest

from dbos_pg.db.installer import SQL_DIRECTORY
from tests.lint import python_boundary


@pytest.fixture
def problems(tmp_path):
    def problems(source, name="calls.py"):
        (tmp_path / "db").mkdir()
        (tmp_path / "db" / name).write_text(source)
        return list(python_boundary.check(tmp_path, SQL_DIRECTORY))

    return problems


@pytest.mark.parametrize(
    "literal",
    [
        '"insert into dbos.anything values (1)"',
        '"DELETE FROM anything"',
        '"update dbos.anything as a " "set b = 1"',
        'f"update {table} set b = 1"',
        'b"truncate dbos.anything"',
    ],
)
def test_finds_dml(problems, literal):
    [problem] = problems(f"run({literal})")
    assert "calls.py:1: DML" in problem


@pytest.mark.parametrize("query", ["select * from dbos.queues", "select 1 from a join queues"])
def test_finds_a_table(problems, query):
    [problem] = problems(f"run({query!r})")
    assert "names the table queues" in problem


def test_accepts_functions_views_and_prose(problems):
    source = '''
"""The engine will insert into dbos.workflow_status."""
run("select * from dbos.workflows", "dbos.update_queue", "no queues to update")
'''
    assert problems(source) == []


def test_exempts_the_installer(problems):
    assert problems('run("delete from dbos.queues")', name="installer.py") == []

import psycopg
import pytest

from dbos_pg.db.installer import install, script
from tests.support.processes import DBOS_PG


def test_migrate_installs_and_then_has_nothing_to_do(spawn, empty_database_url):
    first = spawn(*DBOS_PG, "migrate", "--database-url", empty_database_url)
    assert (first.wait(), first.log) == (0, "Migrated the dbos schema.\n")

    second = spawn(*DBOS_PG, "migrate", env={"DBOS_DATABASE_URL": empty_database_url})
    assert (second.wait(), second.log) == (0, "The dbos schema is up to date.\n")

    with psycopg.connect(empty_database_url, autocommit=True) as connection:
        assert install(connection) is False


@pytest.mark.parametrize(
    "arguments",
    [
        ["--database-url", "postgresql://me:hunter2@/shop?host=/nonexistent"],
        ["--database-url", "postgresql://me:hunter2@[/shop"],
        ["--database-url", "postgres:/me:hunter2@/shop"],
        ["postgresql://me:hunter2@/shop"],
    ],
)
def test_a_bad_database_is_one_line_without_the_password(spawn, arguments):
    migrate = spawn(*DBOS_PG, "migrate", *arguments)

    assert migrate.wait() == 1
    [line] = migrate.log.splitlines()
    assert line.startswith("error: ")
    assert "hunter2" not in line


def test_schema_prints_the_script_without_a_database(spawn):
    schema = spawn(*DBOS_PG, "schema")

    assert (schema.wait(), schema.output) == (0, script())

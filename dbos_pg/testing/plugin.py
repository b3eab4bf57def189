"""The pytest fixtures.

pytest loads this file in every project of the environment. So it is installed as the top-level
module `_dbos_pg_pytest`, and imports dbos_pg only when a fixture is used.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from dbos_pg import DBOS
    from dbos_pg.testing import Clock, Databases


@pytest.fixture(scope="session")
def dbos_schema() -> str | None:
    """Override it to name the engine's schema. None stands for DBOS_SCHEMA, or else `dbos`."""
    return None


@pytest.fixture(scope="session")
def _dbos_databases(dbos_schema: str | None) -> Iterator["Databases"]:
    from dbos_pg.testing.databases import open_databases

    server_url = os.environ.get("DBOS_TEST_DATABASE_URL", "").strip()
    with open_databases(server_url, dbos_schema) as databases:
        yield databases


@pytest.fixture(autouse=True)
def _dbos_database_first(request: pytest.FixtureRequest) -> None:
    """Else a fixture that the test names earlier would be set up on the environment's database."""
    if "_dbos_databases" in request.fixturenames and "dbos_database_url" in request.fixturenames:
        request.getfixturevalue("dbos_database_url")


@pytest.fixture
def dbos_database_url(_dbos_databases: "Databases", dbos_schema: str | None) -> Iterator[str]:
    """A fresh database with the dbos schema. It stands in for DBOS_DATABASE_URL's in the test."""
    from dbos_pg.testing.isolation import isolated_on

    with _dbos_databases.fresh() as url, isolated_on(url, dbos_schema):
        yield url


@pytest.fixture
def dbos_launch(
    dbos_database_url: str, request: pytest.FixtureRequest
) -> Iterator[Callable[["DBOS"], "DBOS"]]:
    """Launches an app on the test's database and returns it. It is shut down after the test."""
    from dbos_pg.db.schema_name import checked_schema
    from dbos_pg.errors import InvalidArgument
    from dbos_pg.testing.apps import launched_on

    def launch(app: "DBOS") -> "DBOS":
        # Else the clock would move, and the app would not notice.
        if "dbos_clock" in request.fixturenames and app.schema != checked_schema(None):
            raise InvalidArgument(
                f"app {app.name!r} is in schema {app.schema!r}, and dbos_clock is not: "
                "name it in DBOS_SCHEMA, or in a session fixture `dbos_schema`"
            )
        return cleanup.enter_context(launched_on(dbos_database_url, app))

    with ExitStack() as cleanup:
        yield launch


@pytest.fixture
def dbos_clock(dbos_database_url: str) -> Iterator["Clock"]:
    """The clock of the test's database: `dbos_clock.advance(timedelta(days=30))`."""
    from dbos_pg.db.connection import connect
    from dbos_pg.testing import Clock

    with connect(dbos_database_url) as connection:
        yield Clock(connection)

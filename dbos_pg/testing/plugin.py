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
def _dbos_databases() -> Iterator["Databases"]:
    from dbos_pg.testing.databases import open_databases

    with open_databases(os.environ.get("DBOS_TEST_DATABASE_URL", "").strip()) as databases:
        yield databases


@pytest.fixture(autouse=True)
def _dbos_database_first(request: pytest.FixtureRequest) -> None:
    """Else a fixture that the test names earlier would be set up on the environment's database."""
    if "_dbos_databases" in request.fixturenames and "dbos_database_url" in request.fixturenames:
        request.getfixturevalue("dbos_database_url")


@pytest.fixture
def dbos_database_url(_dbos_databases: "Databases") -> Iterator[str]:
    """A fresh database with the dbos schema. It stands in for DBOS_DATABASE_URL's in the test."""
    from dbos_pg.testing.isolation import isolated_on

    with _dbos_databases.fresh() as url, isolated_on(url):
        yield url


@pytest.fixture
def dbos_launch(dbos_database_url: str) -> Iterator[Callable[["DBOS"], "DBOS"]]:
    """Launches an app on the test's database and returns it. It is shut down after the test."""
    from dbos_pg.testing.apps import launched_on

    with ExitStack() as cleanup:
        yield lambda app: cleanup.enter_context(launched_on(dbos_database_url, app))


@pytest.fixture
def dbos_clock(dbos_database_url: str) -> Iterator["Clock"]:
    """The clock of the test's database: `dbos_clock.advance(timedelta(days=30))`."""
    from dbos_pg.db.connection import connect
    from dbos_pg.testing import Clock

    with connect(dbos_database_url) as connection:
        yield Clock(connection)

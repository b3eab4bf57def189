"""Apps on the test's database, shut down before that database is dropped."""

from contextlib import ExitStack

import pytest

import dbos_pg as dbos


@pytest.fixture
def make_app(database_url):
    """Builds apps, not yet launched. Takes the arguments of `DBOS`."""
    with ExitStack() as cleanup:

        def make_app(name="shop", **options):
            app = dbos.DBOS(name, **{"database_url": database_url, **options})
            # A test that failed may have left a step waiting for ever.
            cleanup.callback(app.shutdown, timeout=1)
            return app

        yield make_app


@pytest.fixture
def app(make_app):
    """The application "shop", not yet launched."""
    return make_app()

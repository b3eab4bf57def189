"""A worker for the length of a test."""

from collections.abc import Iterator
from contextlib import contextmanager

import psycopg

import dbos_pg as dbos
from dbos_pg.contrib.django.application import app, database
from dbos_pg.contrib.django.database import is_under_test
from dbos_pg.testing import Clock


@contextmanager
def worker() -> Iterator[Clock]:
    """Run workflows on the test database during the block, and give its clock."""
    if not is_under_test():
        raise dbos.InvalidArgument("worker() moves the database's clock, so it is for tests alone")
    url = database.url()
    if database.in_transaction():
        raise dbos.InvalidArgument(
            "a worker sees nothing of a test that never commits: use TransactionTestCase, "
            "or @pytest.mark.django_db(transaction=True)"
        )
    with psycopg.connect(url, autocommit=True) as connection:
        clock = Clock(connection, app.schema)
        # Else DBOS_DIRECT_URL would name the real database.
        app.launch(direct_url=url)
        try:
            yield clock
        finally:
            # A test that failed may have left a step waiting for ever.
            app.shutdown(timeout=1)
            clock.reset()

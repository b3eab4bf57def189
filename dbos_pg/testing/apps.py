"""Apps on a test's database."""

from collections.abc import Iterator
from contextlib import contextmanager

from dbos_pg.api.app import DBOS
from dbos_pg.api.launches import launched
from dbos_pg.db.connection import connect, connection_settings
from dbos_pg.db.installer import install
from dbos_pg.errors import InvalidArgument
from dbos_pg.worker.worker import Worker


@contextmanager
def launched_on(database_url: str, app: DBOS) -> Iterator[DBOS]:
    # The app may name another schema than the kit's, and leave migrating to someone else.
    with connect(database_url, app.schema) as connection:
        install(connection)
    app.launch(database_url)
    # A second launch does nothing, which would leave the test running on the app's own database.
    if app._worker not in workers_on(connection_settings(database_url)["dbname"]):
        raise InvalidArgument(
            f"app {app.name!r} is already launched on another database. "
            "Launch it when your program starts, not when its module is imported."
        )
    try:
        yield app
    finally:
        # A test that failed may have left a step waiting for ever.
        app.shutdown(timeout=1)


def workers_on(database_name: str) -> list[Worker]:
    return [each for each in list(launched) if each.engine.settings.get("dbname") == database_name]

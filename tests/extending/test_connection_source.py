import asyncio
import os
from contextlib import nullcontext

import pytest

import dbos_pg as dbos
from dbos_pg.cli import run_for_app


class OneConnection(dbos.ConnectionSource):
    def __init__(self, url, connection):
        self._url, self.connection = url, connection

    def url(self):
        return self._url

    def in_transaction(self):
        return not self.connection.autocommit

    def lend(self):
        return nullcontext(self.connection)


def app_on(source, **options):
    app = dbos.DBOS("shop", connection_source=source, **options)

    @app.workflow
    def double(number: int) -> int:
        return number * 2

    return app, double


@pytest.mark.parametrize("strict", [False, True])
def test_calls_join_the_lent_transaction(database_url, connect, strict):
    lent = connect(autocommit=False)
    app, double = app_on(OneConnection(database_url, lent), strict=strict, version="v1")
    app.register_queue("mail")
    asyncio.run(double.start_async(1))
    lent.rollback()
    assert lent.execute("select from dbos.queues where name = 'mail'").rowcount == 0
    handle = double.start(2)
    with pytest.raises(dbos.InvalidArgument, match="open transaction"):
        handle.result()
    assert [row.version for row in app.list_workflows()] == ["v1"]
    lent.commit()
    lent.autocommit = True
    with app:
        assert handle.result(30) == 4
    assert handle.result() == 4


def test_migrate_needs_no_launch(empty_database_url):
    app = dbos.DBOS("shop", empty_database_url)
    assert (app.migrate(), asyncio.run(app.migrate_async())) == (True, False)


def test_a_source_is_the_only_way_to_the_database(database_url, db):
    with pytest.raises(dbos.InvalidArgument, match="takes no database_url"):
        dbos.DBOS("shop", database_url, connection_source=OneConnection(database_url, db))
    with pytest.raises(dbos.InvalidArgument, match="instance of a ConnectionSource"):
        dbos.DBOS("shop", connection_source=OneConnection)


def test_a_command_runs_on_the_apps_database(database_url, db, tmp_path, monkeypatch):
    (tmp_path / "hosted.py").write_text(
        f"from dbos_pg import DBOS\napp = DBOS('a', {database_url!r})"
    )
    monkeypatch.syspath_prepend(tmp_path)
    run_for_app("hosted:app", ["queue", "register", "mail"], program="host")
    assert db.execute("select from dbos.queues where name = 'mail'").rowcount == 1
    assert "DBOS_DATABASE_URL" not in os.environ
    with pytest.raises(SystemExit, match="1"):
        run_for_app("hosted:app", ["workflow", "show", "nobody"], program="host")

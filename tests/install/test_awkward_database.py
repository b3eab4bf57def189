"""A small part of what `make test AWKWARD=1` shows."""

import re
from datetime import UTC, datetime, timedelta

import dbos_pg as dbos
from dbos_pg.db import installer
from tests.support import wait_until
from tests.support.awkward import OWNER, make_awkward


def test_an_ordinary_owner_installs_and_works_whatever_the_defaults(
    server, empty_database_url, connect, make_app
):
    url = make_awkward(server, connect(empty_database_url).info.dbname)
    app = make_app(database_url=url)
    app.queue("orders", concurrency=1, rate_limit=dbos.RateLimit(100, timedelta(days=1, seconds=1)))

    @dbos.transaction
    def whoami(connection):
        return connection.execute("select current_user").fetchone()[0]

    @app.workflow
    def order(note):
        dbos.sleep(0.01)
        return [whoami(), note, dbos.recv()]

    @app.workflow
    def report(scheduled_time: datetime, context):
        return scheduled_time.astimezone(UTC).isoformat()

    app.schedule("weekly", report, "0  9 4 mar *", timezone="Europe/Paris")
    began = datetime.now(UTC) - timedelta(seconds=1)
    with app:
        handle = order.options(queue="orders", timeout=timedelta(days=2)).start("a\\b 'c'")
        app.send(handle.workflow_id, "paid")

        assert handle.result(timeout=30) == [OWNER, "a\\b 'c'", "paid"]
        status = handle.status()
        assert began < status.created_at < datetime.now(UTC)
        assert status.timeout == timedelta(days=2)
        day = datetime(2024, 3, 4, tzinfo=UTC)
        app.backfill_schedule("weekly", day, day + timedelta(days=1))
        [run] = wait_until(lambda: app.list_workflows(name="report", status="SUCCESS"))
        assert app.retrieve_workflow(run.workflow_id).result() == "2024-03-04T08:00:00+00:00"


def test_no_literal_depends_on_standard_conforming_strings():
    # A function's body is parsed under the settings of whoever calls it.
    tokens = re.compile(r"--.*|\bE'(?:[^'\\]|\\.|'')*'|('[^']*')")
    literals = [
        (file.name, literal)
        for file in installer.SQL_DIRECTORY.rglob("*.sql")
        for literal in tokens.findall(file.read_text())
        if "\\" in literal
    ]
    assert literals == []

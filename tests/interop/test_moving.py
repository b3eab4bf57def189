"""Taking over a database that an official SDK installed and filled."""

import pytest

import dbos_pg as dbos
from dbos_pg.db.installer import install
from tests.interop.shop import violations, wait_until_listening
from tests.support import wait_until


@pytest.fixture
def database_url(empty_database_url):
    return empty_database_url


@pytest.fixture
def abandoned(official, db, database_url):
    """The official worker has finished "done", and was killed while "begun" awaited a message."""
    official.launch(database_url)
    official.connect(database_url)
    for workflow_id in ("done", "begun"):
        official.start_invoice(workflow_id)
        wait_until_listening(db, workflow_id)
    official.send("done", "thanks", "answer")
    assert official.result("done") == "thanks"
    official.kill()


@pytest.fixture
def ported(make_app, tmp_path):
    """The application "billing" on dbos_pg, not yet launched."""
    app = make_app("billing")

    @dbos.step
    def charge(number):
        with (tmp_path / "charges").open("a") as charges:
            print(number, file=charges)
        return number

    @app.workflow
    def invoice():
        total = charge(1) + charge(2)
        dbos.set_event("total", total)
        dbos.write_stream("lines", total)
        return dbos.recv("answer", 100)

    app.queue("invoices")
    return app


def row_queries(db):
    """A query for each table as it is now, which columns added later do not change."""
    tables = db.execute(
        """select table_name, string_agg(quote_ident(column_name), ', ')
        from information_schema.columns
        where table_schema = 'dbos' and table_name <> 'dbos_migrations' group by 1"""
    )
    return [f"select ({columns})::text from dbos.{table} order by 1" for table, columns in tables]


@pytest.mark.usefixtures("abandoned")
def test_every_row_is_kept_and_what_was_begun_finishes_under_its_own_sdk(
    start_official, ported, db, database_url, charges
):
    queries = row_queries(db)
    before = [db.execute(query).fetchall() for query in queries]
    assert sum(map(bool, before)) >= 10

    assert install(db) is True

    assert [db.execute(query).fetchall() for query in queries] == before
    assert db.execute("table dbos.dbos_migrations").fetchall() == [(125,)]
    assert violations(db) == []

    restarted = start_official()
    restarted.launch(database_url)
    with dbos.Client(database_url) as client:
        client.send("begun", "at last", "answer")
        assert client.retrieve_workflow("begun").result(30) == "at last"
    restarted.kill()

    ported.launch()
    assert ported.retrieve_workflow("done").result(30) == "thanks"
    assert ported.get_event("done", "total") == 3
    fresh = ported.enqueue("invoice", queue="invoices")
    ported.send(fresh.workflow_id, "new", "answer")
    assert fresh.result(30) == "new"
    assert charges() == [1, 2] * 3


@pytest.mark.usefixtures("abandoned")
def test_no_step_that_an_official_worker_recorded_runs_again(language, ported, db, charges):
    ported.launch()
    ported.cancel_workflow("begun")
    ported.resume_workflow("begun")
    ported.set_workflow_version("begun", "billing-default")
    moved = ["begun", ported.fork_workflow("done", 3)]
    for workflow_id in moved:
        ported.send(workflow_id, "moved", "answer")
    wait_until(lambda: not ported.list_workflows(status=["ENQUEUED", "PENDING"]))

    assert charges() == [1, 2] * 2
    reason = {"python": "begun by the official Python SDK", "typescript": "js_superjson"}[language]
    for handle in map(ported.retrieve_workflow, moved):
        with pytest.raises(dbos.WorkflowParked, match=reason):
            handle.result()


@pytest.mark.parametrize("language", ["python"])
def test_an_official_database_in_another_schema_is_taken_over(official, db, database_url):
    official.launch(database_url, "Team A")
    official.connect(database_url, "Team A")
    official.start_invoice("done")
    official.send("done", "thanks", "answer")
    assert official.result("done") == "thanks"

    assert install(db, schema="Team A")

    official.start_invoice("later")
    official.send("later", "again", "answer")
    assert official.result("later") == "again"
    with dbos.Client(database_url, schema="Team A") as client:
        assert {each.workflow_id for each in client.list_workflows()} == {"done", "later"}
    assert db.execute("select to_regnamespace('dbos')").fetchone() == (None,)

"""A command that a message suggests must not act on the engine in `dbos`."""

import html

import pytest

import dbos_pg as dbos
from dbos_pg.cli import cli
from dbos_pg.db.install_stalls import INSTALL_LOCK
from dbos_pg.db.installer import install
from tests.ui.helpers import open_dashboard


def test_a_bulk_action_is_named_with_its_schema(db, database_url, capsys):
    install(db, schema="Team A")
    db.execute("""select "Team A".enqueue('job', workflow_id => 'w', application => 'shop')""")
    where = ["--database-url", database_url, "--schema", "Team A"]
    cli(["workflow", "cancel", "w", "--spread", "1h", *where], standalone_mode=False)

    command = "dbos-pg bulk run 1 --schema 'Team A'"
    assert command in " ".join(capsys.readouterr().err.split())
    page = open_dashboard(database_url, schema="Team A").get("/bulk-action?id=1")
    assert command in html.unescape(page.text)


def test_a_migration_that_gave_up_is_named_with_its_schema(db, connect):
    connect().execute("select pg_advisory_lock(%s)", [INSTALL_LOCK])
    with pytest.raises(dbos.SchemaError, match="migrate --schema 'Team A' --wait 1h"):
        install(db, 0.1, "Team A")

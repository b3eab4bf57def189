"""An engine under each awkward name, in a database that has no schema `dbos`."""

import uuid

import pytest

import dbos_pg as dbos
from dbos_pg.db import installer
from dbos_pg.db.install_stalls import INSTALL_LOCK
from dbos_pg.db.own_names import relation_names
from dbos_pg.db.schema_name import quoted
from tests.support.odd_schema import ODD_NAME

NAMES = [
    ODD_NAME,
    "$install$ $dbos_pg_file$\n-- {a} /* dbos.x $",
    "é" * 31 + "\\",
    "workflow",
    "new",
]


@pytest.fixture
def database_url(empty_database_url):
    return empty_database_url


@pytest.fixture
def role(db):
    name = f"reader_{uuid.uuid4().hex}"
    db.execute(f"create role {name}")
    return name


@pytest.mark.parametrize("name", NAMES)
def test_a_workflow_runs_and_its_hint_can_be_pasted(name, make_app, db, database_url, role):
    db.execute(f"alter database {db.info.dbname} set standard_conforming_strings = off")
    app, failures = make_app(schema=name), [ValueError("see dbos.workflows")]

    @dbos.transaction
    def echo(connection, text):
        return connection.execute("select 'dbos.workflows ' || %s", [text]).fetchone()[0]

    @dbos.step
    def flaky():
        if failures:
            raise failures.pop()

    @app.workflow
    def job(text):
        flaky()
        return echo(text + dbos.recv(timeout=60))

    with app, dbos.Client(database_url, schema=name) as client:
        with pytest.raises(ValueError, match=r"see dbos\.workflows"):
            job.options(workflow_id="dbos.w").start("dbos.").result()
        with db.transaction():
            client.send("dbos.w", "steps", connection=db)
        why = f"select hint from {quoted(name)}.explain_workflow('dbos.w')"
        [(hint,)] = db.execute(why).fetchall()
        db.execute(hint)
        assert client.retrieve_workflow("dbos.w").result() == "dbos.workflows dbos.steps"

    db.execute(f"select {quoted(name)}.grant_access('{role}', 'reader')")
    db.execute(f"set role {role}")
    assert db.execute(f"select status from {quoted(name)}.workflows").fetchall() == [("SUCCESS",)]
    assert db.execute("select to_regnamespace('dbos')").fetchone() == (None,)


def test_the_printed_script_installs_under_psql(db, database_url, spawn, tmp_path):
    (tmp_path / "install.sql").write_text(installer.script(ODD_NAME), encoding="utf-8")
    psql = spawn("psql", "-X", "-v", "ON_ERROR_STOP=1", "-f", "install.sql", database_url)
    assert psql.wait() == 0

    assert not installer.install(db, schema=ODD_NAME)
    made = db.execute(
        "select relname from pg_class where relnamespace = %s::regnamespace"
        " and relkind in ('r', 'v', 'm', 'p')",
        [quoted(ODD_NAME)],
    )
    assert sorted(name for (name,) in made) == sorted(relation_names())


def test_errors_name_the_schema(database_url):
    refusal = pytest.raises(dbos.SchemaError, match="migrate --schema 'Team A'`")
    with dbos.Client(database_url, schema="Team A") as client, refusal:
        client.enqueue("job")


def test_an_install_waits_for_an_official_migration(db, connect):
    connect().execute("select pg_advisory_lock(%s)", [INSTALL_LOCK])
    with pytest.raises(dbos.SchemaError, match=r"waited 0.1s for a lock held by .*pid"):
        installer.install(db, 0.1, "other")


@pytest.mark.parametrize(
    ("setup", "reason"),
    [
        ("create table public.notifications (id integer)", "needs: notifications"),
        ("create function public.sleep() returns void language sql as ''", "needs: sleep"),
        ("grant create on schema public to public", "every role may create"),
    ],
)
def test_a_schema_that_is_unsafe_to_share_is_refused(db, setup, reason):
    db.execute("revoke create on schema public from public")
    db.execute(setup)
    with pytest.raises(dbos.SchemaError, match=reason):
        installer.install(db, schema="public")


def test_a_users_tables_in_the_schema_are_left_alone(db, connect, database_url, role):
    db.execute("create schema shop; create table shop.cards (id text)")
    db.execute(f"create table shop.prices (); grant select on shop.prices to {role}")
    reading = connect(autocommit=False)
    reading.execute("select from shop.cards")
    assert installer.install(db, 0.1, "shop")
    reading.rollback()

    def may_read(table):
        question = "select has_table_privilege(%s, %s, 'select')"
        question += " and has_schema_privilege(%s, 'shop', 'usage')"
        return db.execute(question, [role, f"shop.{table}", role]).fetchone()[0]

    db.execute("select shop.grant_access(%s, 'reader')", [role])
    assert (may_read("workflows"), may_read("cards"), may_read("prices")) == (True, False, True)
    db.execute("select shop.revoke_access(%s)", [role])
    assert (may_read("workflows"), may_read("cards"), may_read("prices")) == (False, False, True)

    db.execute("alter table shop.cards add foreign key (id) references shop.workflow_status")
    db.execute("select shop.enqueue('job', workflow_id => 'w', application => 'a')")
    db.execute("insert into shop.cards values ('w')")
    with dbos.Client(database_url, schema="shop") as client:
        client.cancel_workflow("w")
        with pytest.raises(dbos.InvalidArgument, match="cards"):
            client.delete_workflow("w")

"""Settings, `migrate`, `manage.py dbos`, and a web server."""

import json
import re
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener
from uuid import uuid4

import pytest
from psycopg import sql

from tests.support import wait_until


def column(db, query):
    return [value for (value,) in db.execute(query)]


def test_migrate_installs_and_upgrades(new_project, connect, empty_database_url):
    db = connect(empty_database_url)
    assert "Run `manage.py dbos migrate`" in new_project.run("dbos", "worker", status=1)
    assert "Run `manage.py migrate`" in new_project.shell("note.start('x')", status=1)
    assert "Migrated the dbos schema." in new_project.run("migrate")
    [revision] = column(db, "select revision from dbos.dbos_pg_migrations")
    db.execute("update dbos.dbos_pg_migrations set revision = revision - 1")
    assert "Migrated the dbos schema." in new_project.run("migrate")
    assert column(db, "select revision from dbos.dbos_pg_migrations") == [revision]


def test_another_alias_a_service_and_a_role(new_project, connect, empty_database_url, tmp_path):
    db, role = connect(empty_database_url), f"shop owner\\ {uuid4().hex}"
    database = new_project.database
    names = sql.Identifier(role), sql.Identifier(database["NAME"])
    db.execute(sql.SQL("create role {0}; alter database {1} owner to {0}").format(*names))
    service = {"dbname": database["NAME"], "user": database["USER"], **database["OPTIONS"]}
    services = tmp_path / "services"
    services.write_text("[shop]\n" + "".join(f"{key}={each}\n" for key, each in service.items()))
    options = {"service": "shop", "sslmode": "disable", "assume_role": role, "isolation_level": 3}
    new_project.settings |= {
        "DBOS": {"DATABASE": "flows", "NAME": "shop"},
        "DATABASES": {
            "default": {"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / "shop.db")},
            "flows": {"ENGINE": database["ENGINE"], "OPTIONS": options},
        },
    }
    env = {"PGSERVICEFILE": str(services)}
    assert "dbos schema" not in new_project.run("migrate", **env)
    new_project.run("migrate", "--database", "flows", **env)
    owner = "select pg_get_userbyid(nspowner)::text from pg_namespace where nspname = 'dbos'"
    assert column(db, owner) == [role]
    code = "with app:\n h = echo.start(); app.send(h.workflow_id, 'hi'); print(h.result(30))"
    assert "hi\n" in new_project.shell(code, **env)
    assert column(db, "select application from dbos.workflows") == ["shop"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"DATABASES": {"default": {"ENGINE": "django.db.backends.sqlite3"}}}, "E001.* is SQLite"),
        ({"DBOS": {"DATABASE": "flows"}}, "E001.*'flows', which DATABASES lacks"),
        ({"DBOS": {"name": "shop"}}, "DBOS has no key 'name'. Its keys are DATABASE, NAME"),
        ({"DBOS": {"STEP_CONNECTIONS": 0}}, "must be 1 or more"),
        ({"DBOS": {"OPTIONS": {"database_url": ""}}}, "has no key 'database_url'"),
    ],
)
def test_bad_settings(new_project, settings, message):
    new_project.settings |= settings
    assert re.search(message, new_project.run("check", status=1))


def test_commands_reach_the_projects_database(project, db):
    options = {"middleware": ["shop.context.Tenant"], "context_vars": ["shop.context.tenant"]}
    project.settings["DBOS"] = {"OPTIONS": options}
    project.database["PASSWORD"] = "s3cret ' word"
    env = {"DBOS_DATABASE_URL": "host=/nonexistent"}
    project.shell("note.start('tea')", **env)
    assert "0 at risk" in project.run("dbos", "check", **env)
    project.run("dbos", "worker", "--processes=2", "--until-empty", "--settings", "shop.settings")
    [row] = json.loads(project.run("dbos", "workflow", "list", "--json", **env))
    assert row["status"] == "SUCCESS"
    assert column(db, "select context from dbos.workflows") == [{"tenant": "acme"}]
    assert "manage.py dbos" in project.run("dbos", "--help")
    assert "s3cret" not in project.run("dbos", "status", "--help")


def test_a_real_flush_keeps_workflows(project, db):
    db.execute("select dbos.enqueue('note', application => 'django')")
    assert "Workflows are kept" in project.run("flush", "--no-input")
    assert column(db, "select name from dbos.workflows") == ["note"]


def test_a_process_with_no_worker_waits_for_another(project):
    project.start("dbos", "worker")
    code = """
import asyncio
note("tea")
async def converse():
    handle = await echo.start_async()
    stage = await app.get_event_async(handle.workflow_id, "stage")
    await app.send_async(handle.workflow_id, stage + " no more")
    return await handle.result_async()
print(asyncio.run(converse()))
"""
    assert "waiting no more" in project.shell(f"exec({code!r}, vars(__import__('shop').workflows))")


def test_forked_web_processes_with_atomic_requests(project, db):
    project.database |= {"ATOMIC_REQUESTS": True, "CONN_MAX_AGE": 60}
    words = ("shop.wsgi", "--preload", "--workers=2", "--bind=127.0.0.1:0")
    web = project.python("-m", "gunicorn", *words, DJANGO_SETTINGS_MODULE="shop.settings")
    url = wait_until(lambda: re.search(r"Listening at: (\S+)", web.log))[1]
    get = build_opener(ProxyHandler({})).open
    with pytest.raises(HTTPError, match="500"):
        get(f"{url}/order/bad")
    assert [get(f"{url}/order/tea").read() for _ in range(4)] == [b"ENQUEUED"] * 4
    assert column(db, "select count(*) from dbos.workers") == [0]
    project.run("dbos", "worker", "--until-empty")
    notes = dict(db.execute("select text, count(*) from shop_note group by text").fetchall())
    assert notes == {"before the fork": 1, "ordered tea": 4, "tea": 4}


def test_a_workflow_that_is_called_leaves_its_callers_connection_alone(project):
    code = """
from django.db import connection
with app:
    connection.cursor().execute("create temporary table mine ()")
    note("tea"), note_once("cups")
    connection.cursor().execute("table mine")
    try:
        reads_in_body()
    except dbos.DBOSError as error:
        print(error)
"""
    assert "body cannot use the database" in project.shell(code)


def test_options_name_the_schema(new_project, connect, empty_database_url):
    db = connect(empty_database_url)
    new_project.settings["DBOS"] = {"OPTIONS": {"schema": "Team 5%"}}
    assert "Migrated the Team 5% schema." in new_project.run("migrate")
    new_project.shell("note.options(workflow_id='on-loan').start('x')")
    assert "on-loan" in new_project.run("dbos", "workflow", "list", "--json")
    assert column(db, "select to_regnamespace('dbos')") == [None]

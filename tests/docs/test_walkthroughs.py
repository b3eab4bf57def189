"""Pages that a reader follows from top to bottom."""

import runpy
import sys
import uuid

import pytest
from psycopg.conninfo import conninfo_to_dict

import dbos_pg as dbos
from tests.docs.pages import DOCS, ROOT, read_blocks
from tests.support.processes import DBOS_PG

TUTORIAL = DOCS / "tutorial.md"


def save_shop(directory, blocks):
    path = directory / "shop.py"
    path.write_text("\n\n".join(block.code for block in blocks))
    return path


@pytest.fixture
def launch_shop(tmp_path, database_url):
    apps = []

    def launch_shop(blocks):
        apps.append(runpy.run_path(str(save_shop(tmp_path, blocks)))["app"])
        apps[-1].launch(database_url)

    yield launch_shop
    for app in apps:
        app.shutdown(timeout=1)


def test_the_tutorial(tmp_path, database_url, spawn, follow):
    shop = save_shop(tmp_path, read_blocks(TUTORIAL, "python"))
    environment = {"DBOS_DATABASE_URL": database_url}
    *before_the_kill, after_the_kill = read_blocks(TUTORIAL, "sql")

    first = spawn(*DBOS_PG, "worker", "shop:app", env=environment)
    first.wait_for_log("shop")
    for block in before_the_kill:
        follow(block)
    first.kill_group()
    second = spawn(*DBOS_PG, "worker", "shop:app", env=environment)
    follow(after_the_kill)
    second.kill_group()
    assert (first.output.count("Charging 1650 cents"), second.output) == (1, "")

    script = spawn(sys.executable, shop, env=environment)
    assert script.wait(30) == 0
    assert script.output.splitlines()[-1] == "shipped as parcel 8"


def test_other_languages_with_only_the_access_that_it_grants(launch_shop, follow, db, database_url):
    launch_shop(read_blocks(TUTORIAL, "python"))
    [table] = [block for block in read_blocks(TUTORIAL, "sql") if "create table" in block.code]
    follow(table)
    *calls, trigger, grants = read_blocks(DOCS / "other-languages.md", "sql")
    # Roles outlive a test's database.
    role = f"storefront_{uuid.uuid4().hex}"
    db.execute(grants.code.replace("storefront", role))
    db.execute(f"grant {role} to {conninfo_to_dict(database_url)['user']}")

    for block in calls:
        follow(block, prelude=f"set role {role};\n")
    follow(trigger)


@pytest.mark.parametrize(
    ("page", "role"), [("sql-workflows.md", "janitor"), ("protocol.md", "mailer")]
)
def test_the_pages_that_need_only_psql(follow, db, page, role):
    *blocks, grants = read_blocks(DOCS / page, "sql")
    for block in blocks:
        follow(block)
    own = f"{role}_{uuid.uuid4().hex}"
    db.execute(grants.code.replace(f"role {role}", f"role {own}").replace(f"('{role}", f"('{own}"))


def test_the_stub_of_the_protocols_page(app, db):
    [python] = read_blocks(DOCS / "protocol.md", "python")
    exec(python.code, names := {"dbos": dbos, "app": app})
    app.launch()
    handle = names["welcome"].start("Ada")
    [worker] = db.execute("select dbos.open_worker('mailer', '[\"greet\"]')").fetchone()
    run = db.execute("call dbos.take_workflow(%s)", [worker]).fetchone()
    db.execute("select dbos.finish_workflow(%s, %s, '\"greeted\"')", run[:2])
    assert handle.result(30) == "greeted"


def test_the_sql_in_the_readme(launch_shop, follow, db):
    launch_shop(read_blocks(ROOT / "README.md", "python")[:1])
    for block in read_blocks(ROOT / "README.md", "sql"):
        follow(block)
    steps = db.execute("select name, output from dbos.steps where workflow_id = 'order-1'")
    assert steps.fetchall() == [("charge", 900)]

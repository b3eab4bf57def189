import re
import socket
import sys
from datetime import timedelta
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import psutil

from tests.support.processes import DBOS_PG, is_alive
from tests.support.waiting import wait_until


def test_the_demo_is_alive_on_a_database_of_its_own(spawn, connect, db, database_url, tmp_path):
    opened, browser = tmp_path / "opened", tmp_path / "browser"
    browser.write_text(
        f"#!{sys.executable}\nimport sys\nopen({str(opened)!r}, 'w').write(sys.argv[1])"
    )
    browser.chmod(0o755)
    env = {"DBOS_DATABASE_URL": database_url, "DBOS_DIRECT_URL": database_url}
    demo = spawn(*DBOS_PG, "demo", "--port", 0, env={**env, "BROWSER": str(browser)})
    wait_until(lambda: "The dashboard is at" in demo.log or demo.poll() is not None, timeout=300)
    address = wait_until(lambda: opened.exists() and opened.read_text())
    url = re.search(r"DBOS_DATABASE_URL='(.*)'", demo.log)[1]
    shop = connect(url)

    def value(statement):
        return shop.execute(statement).fetchone()[0]

    assert value("select now() - min(created_at) from dbos.workflows") > timedelta(hours=1)
    assert value("select count(distinct error ->> 'name') from dbos.workflows") >= 2
    assert value("select enqueued from dbos.queue_stats where name = 'emails'") > 100
    assert value("select count(*) from dbos.problems") > 0
    assert value("select count(schedule_name) from dbos.workflows") > 0
    wait_until(lambda: value("select count(progress) from dbos.running_steps"))
    orders = "select count(*) from dbos.workflows where name = 'place_order'"
    so_far = value(orders)
    wait_until(lambda: value(orders) > so_far, timeout=90)
    assert value("select count(*) from dbos.check_invariants()") == 0
    with build_opener(ProxyHandler({})).open(f"{address}talk?id=import-products-1") as page:
        assert "products-1.csv: loaded" in page.read().decode()

    children = psutil.Process(demo.pid).children(recursive=True)
    demo.press_ctrl_c()

    assert demo.wait(60) == 0
    assert "Traceback" not in demo.log
    wait_until(lambda: not any(is_alive(child.pid) for child in children))
    assert not Path(re.search("host=(.*?)&", url)[1]).exists()
    assert db.execute("select count(*) from dbos.workflows").fetchone() == (0,)
    assert db.execute("select count(*) from dbos.catalog").fetchone() == (0,)


def test_ctrl_c_while_it_starts_is_quiet(spawn):
    demo = spawn(*DBOS_PG, "demo", "--port", 0, "--no-open")
    wait_until(lambda: "Starting" in demo.log, timeout=120)

    demo.press_ctrl_c()

    assert demo.wait(120) == 0
    assert "Traceback" not in demo.log
    assert "The dashboard is at" not in demo.log


def test_a_port_that_is_taken_is_reported_before_anything_starts(spawn):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        demo = spawn(*DBOS_PG, "demo", "--port", taken.getsockname()[1], "--no-open")

        assert demo.wait(120) != 0
    assert "in use" in demo.log
    assert "Starting" not in demo.log

"""The timings as the page, the metrics, Python and the command line give them."""

import json
import re
import uuid
from datetime import timedelta

import pytest
from psycopg.conninfo import make_conninfo
from selenium.webdriver.common.by import By
from typer.testing import CliRunner

import dbos_pg as dbos
from dbos_pg.cli import cli
from dbos_pg.ui.metrics import BOUNDS_MS
from tests.sql.engine import call, value
from tests.support import wait_until
from tests.support.awkward import as_superuser
from tests.support.processes import DBOS_PG
from tests.ui.browser import open_browser
from tests.ui.helpers import MARKUP, open_dashboard
from tests.ui.timings_helpers import add_ends, advance, count_ends, samples


@pytest.fixture
def reader_url(db, database_url):
    role = f"reader_{uuid.uuid4().hex}"
    db.execute(f"create role {role}")
    call(db, "grant_access", role, "reader")
    return make_conninfo(as_superuser(database_url), options=f"-c role={role}")


@pytest.fixture
def ends(db):
    add_ends(db, "pay", 9, wait_ms=250, run_ms=2000)
    add_ends(db, "pay", status="ERROR", wait_ms=251, run_ms=10**9)
    add_ends(db, MARKUP, 30, run_ms=7)
    count_ends(db)


def test_a_worker_counts_its_own_workflows_and_steps(app, db):
    @dbos.step(name="charge")
    def charge(amount):
        return 1 / amount

    @app.workflow(name="pay")
    def pay(amount):
        dbos.sleep(0.01)
        return charge(amount)

    @app.workflow(name="report")
    def report():
        return app.list_timings()[0].run_total.total_seconds()

    app.launch()
    app.register_queue("payments")
    pay.options(queue="payments").start(1).result()
    with pytest.raises(ZeroDivisionError):
        pay(0)
    advance(db, seconds=6)
    wait_until(lambda: [each.ended for each in app.list_timings(timedelta(days=7))] == [2, 2])

    workflow, step = app.list_timings()
    assert (workflow.kind, workflow.name, workflow.failure_rate) == ("workflow", "pay", 0.5)
    assert (step.kind, step.name, step.failed, step.wait_median) == ("step", "charge", 1, None)
    assert workflow.wait_median is not None
    assert report() == workflow.run_total.total_seconds()
    with pytest.raises(dbos.InvalidArgument, match="at most 30 days"):
        app.list_timings(timedelta(days=31))


def test_a_reader_gets_counters_and_histograms(ends, db, reader_url):
    found = samples(open_dashboard(reader_url).get("/metrics").text)

    assert found["dbos_workflow_ends_total", "pay", "failed"] == 1
    assert found["dbos_workflow_ends_total", MARKUP, "succeeded"] == 30
    waits = [found["dbos_workflow_queue_wait_seconds_bucket", "pay", le] for le in ("0.25", "0.5")]
    assert waits == [9, 10]
    runs = [found["dbos_workflow_run_seconds_bucket", "pay", le] for le in ("1", "100000", "+Inf")]
    assert runs == [0, 9, 10]
    assert found["dbos_workflow_run_seconds_sum", "pay"] == 1_000_018
    assert found["dbos_workflow_run_seconds_count", "pay"] == 10
    assert set(BOUNDS_MS) <= set(value(db, "_bucket_bounds"))


def test_the_command_gives_a_table_or_json(ends, db, database_url):
    def run(*options):
        return CliRunner().invoke(cli, ["timings", "--database-url", database_url, *options])

    assert run().stdout.splitlines()[1].split()[:5] == ["workflow", "pay", "10", "1", "10%"]
    assert json.loads(run("--period", "2 days", "--json").stdout)[0]["run_median"] == 2
    assert "at most 30 days" in str(run("--period", "5w").exception)


def test_says_when_no_worker_is_counting(db, dashboard):
    count_ends(db)
    assert "not counted yet" not in dashboard.get("/timings").text
    advance(db, minutes=20)

    assert "Ends of the last 20 min are not counted yet" in dashboard.get("/timings").text
    assert samples(dashboard.get("/metrics").text)["dbos_timings_behind_seconds",] > 1200


@pytest.mark.parametrize("parameter", ["period", "sort"])
def test_names_a_bad_parameter(dashboard, parameter):
    page = dashboard.get("/timings", params={parameter: "count"})

    assert page.status_code == 400
    assert f"{parameter} must be one of" in page.text


def test_a_reader_sorts_the_page_and_follows_a_name(ends, reader_url, spawn):
    server = spawn(*DBOS_PG, "ui", "--port", 0, "--database-url", reader_url)
    address = wait_until(lambda: re.search(r"http://127\.0\.0\.1:\d+/", server.log))[0]

    with open_browser() as browser:

        def cells():
            return browser.execute_script(
                "return [...document.querySelectorAll('#workflow-timings tbody tr')]"
                ".map(row => [...row.cells].map(cell => cell.innerText.trim()))"
            )

        browser.get(f"{address}timings")
        assert cells()[0][:6] == ["pay", "10", "10% (1)", "250 ms", "251 ms", "2 s"]
        assert browser.find_elements(By.CSS_SELECTOR, "main :is(img, form, button)") == []

        browser.find_element(By.LINK_TEXT, "Ended").click()
        wait_until(lambda: "sort=ended" in browser.current_url)
        browser.find_element(By.LINK_TEXT, "7d").click()
        wait_until(lambda: "period=7d" in browser.current_url)
        assert [row[0] for row in cells()] == [MARKUP, "pay"]

        browser.set_window_size(390, 800)
        assert browser.execute_script(
            "return [...document.querySelectorAll('html, .timings')]"
            ".every(box => box.scrollWidth <= box.clientWidth)"
        )

        browser.find_element(By.CSS_SELECTOR, "#workflow-timings td a").click()
        wait_until(lambda: len(browser.find_elements(By.CSS_SELECTOR, "tbody a.id")) == 30)
        assert browser.get_log("browser") == []

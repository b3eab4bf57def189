import base64
import html
import json
import pickle
import re

import pytest
from selenium.webdriver.common.by import By

from dbos_pg.ui import failures
from tests.cli.conftest import run  # noqa: F401
from tests.sql.engine import Worker, call, rows, value
from tests.support.processes import DBOS_PG
from tests.support.waiting import wait_until
from tests.ui.browser import open_browser
from tests.ui.failing import error, fail, insert_ended, insert_failure
from tests.ui.helpers import listed_ids


@pytest.fixture
def worker(db):
    call(db, "register_queue", "jobs", application="shop")
    return Worker(db, "worker", lease="1 hour")


def groups(db, **filters):
    found = call(db, "list_failures", **filters)
    return [(group.failed_step, group.error, group.workflows) for group in found]


def group_pages(dashboard, page):
    links = re.findall(r'class="count n" href="(.*?)"', page.text)
    return [sorted(listed_ids(dashboard.get(html.unescape(link)))) for link in links]


def cached(db):
    return rows(db, "select count(*) from dbos.failure_causes")[0][0]


def test_groups_by_step_and_masked_error_and_links_to_those_rows(app, dashboard, db, worker):
    for number in range(3):
        fail(worker, db, f"a{number}", f"order {number} timed out\nattempt {'x' * number}")
    for number in range(2):
        fail(worker, db, f"b{number}", f"order {number} timed out", step="ship")
    worker.release(worker.take("p"), "parked", reason="it was started 5 times")

    assert groups(db) == [
        ("charge", "Down: order <*> timed out", 3),
        ("ship", "Down: order <*> timed out", 2),
        (None, "it was started <*> times", 1),
    ]
    assert cached(db) == 6
    for query in ("", "?period=1h", "?period=1h&pin=1&name=job"):
        pages = group_pages(dashboard, dashboard.get(f"/failures{query}"))
        assert pages == [["a0", "a1", "a2"], ["b0", "b1"], ["p"]]
    [group] = app.list_failures(max_rows=1, queue="jobs")
    assert (group.example_id, group.example_error) == ("a2", "Down: order 2 timed out")
    assert sum(group.trend) == app.count_workflows(cause=group.cause) == 3


@pytest.mark.parametrize(
    ("message", "masked"),
    [
        ("no user 550e8400-e29b-41d4-a716-446655440000.", "no user <*>."),
        ("10.0.0.7:5432 took -1.5 s at 2026-01-31T09:00:00+01:00", "<*> took <*> s at <*>"),
        ("ada@example.com has no ch_NffrFeUfNVqHib or deadbeef", "<*> has no <*> or <*>"),
        ("workflow 'order-abc' was cancelled", "workflow <*> was cancelled"),
        ("'amount' of payment_method", "'amount' of payment_method"),
    ],
)
def test_masks_what_differs_between_failures_of_one_kind(db, message, masked):
    insert_failure(db, "w", error(message, "S3Error"))
    assert groups(db) == [(None, f"S3Error: {masked}", 1)]


def test_reads_what_official_sdks_store(db):
    def pickled(exception):
        return base64.b64encode(pickle.dumps(exception, 4)).decode()

    cases = [
        (pickled(ValueError("bad é 7")), "ValueError: bad é <*>"),
        (pickled(KeyError("long " * 99)), "KeyError: " + "long " * 60),
        (pickled(TimeoutError()), "TimeoutError"),
        ("gASV!", "no readable error was stored"),
        (json.dumps({"json": {"name": "TypeError", "message": "no\0"}}), "TypeError: no\ufffd"),
        ("dial tcp: refused", "dial tcp: refused"),
        (json.dumps({"name": "Big", "message": "m", "data": "x" * 600_000}), "Big: m"),
        ("[" * 100_000, "[" * 300),
        (None, "no readable error was stored"),
    ]
    for number, (stored, _) in enumerate(cases):
        insert_failure(db, str(number), stored, name=str(number))
    found = {group.name: group.error for group in call(db, "list_failures")}
    assert found == {str(number): said for number, (_, said) in enumerate(cases)}


def test_a_cause_follows_the_workflow_when_it_is_run_again(db, worker):
    fail(worker, db, "w", "first")
    call(db, "retry_workflow", "w")
    assert groups(db) == []

    # An official SDK leaves the stored cause as it was.
    db.execute("update dbos.workflow_status set status = 'ERROR', updated_at = updated_at + 1")
    db.execute("delete from dbos.workflow_output")
    db.execute("update dbos.workflow_status set error = %s", [error("second")])
    [group] = call(db, "list_failures")
    assert group.cause == call(db, "list_workflow_errors", ["w"])[0].cause
    assert group.error == "Down: second"

    call(db, "delete_workflow", "w")
    assert cached(db) == 0


def test_housekeeping_stores_the_causes_that_others_did_not(connect, db):
    insert_ended(db, 1200, "ERROR")
    insert_ended(db, 3, "MAX_RECOVERY_ATTEMPTS_EXCEEDED", prefix="p")
    db.execute("update dbos.workflow_status set created_at = created_at / 700000")
    before = [group[:9] for group in call(db, "list_failures")]

    holder = connect()
    with holder.transaction():
        holder.execute("select from dbos.workflow_status where workflow_uuid = 'w7' for update")
        for _ in range(4):
            call(db, "keep_house", "shop")

    assert cached(db) == 1202
    assert [group[:9] for group in call(db, "list_failures")] == before
    assert value(db, "count_workflows", cause=before[0][0]) == 1200


def test_the_trend_spans_the_period(db):
    insert_ended(db, 7, "ERROR")
    span = {"ended_after": "1970-01-02 00:00:02Z", "ended_before": "1970-01-02 00:00:10Z"}
    [group] = call(db, "list_failures", buckets=2, **span)
    assert (group.trend, group.first_seen_at.second, group.last_seen_at.second) == ([4, 2], 2, 7)


def test_the_page_says_when_it_leaves_old_failures_out(dashboard, db, monkeypatch):
    insert_ended(db, 5, "ERROR")
    assert 'id="cutoff"' not in dashboard.get("/failures").text
    monkeypatch.setattr(failures, "MAX_FAILURES", 2)
    page = dashboard.get("/failures")
    assert "Over 2 failures are stored" in page.text
    assert group_pages(dashboard, page) == [["w3", "w4", "w5"]]
    assert "5 workflows in" in dashboard.get("/failures?created_after=1970-01-01").text
    assert dashboard.get("/failures?ended_after=soon").status_code == 400


def test_the_command_line_selects_a_cause(db, run, worker):  # noqa: F811
    fail(worker, db, "a", "order 1", attributes={"order": 1})
    fail(worker, db, "b", "order 2")
    fail(worker, db, "c", "other")
    cause = run("workflow failures --ended-since 1h --json").json[0]["cause"]

    assert cause in run("workflow failures").out
    assert run("workflow count --attributes order=1 --ended-since 1h").out == "1\n"
    assert run(f"workflow retry --cause {cause}").status == 0
    assert run("workflow list --status error --ids").out == "c\n"


def test_a_person_goes_from_a_cause_to_a_selection(db, database_url, spawn, worker):
    for number in range(3):
        fail(worker, db, f"{number}{'w' * 90}", f"<b>order</b> {number} {'e' * 200}")
    db.execute("update dbos.workflow_status set name = repeat('n', 200)")
    db.execute("delete from dbos.failure_causes")
    server = spawn(*DBOS_PG, "ui", "--port", 0, "--database-url", database_url)
    address = wait_until(lambda: re.search(r"http://127\.0\.0\.1:\d+/", server.log))[0]

    with open_browser() as browser:
        browser.implicitly_wait(30)

        def find(selector):
            return browser.find_element(By.CSS_SELECTOR, selector)

        def fits(selector):
            box = find(selector).rect
            return box["x"] + box["width"] <= browser.execute_script("return innerWidth")

        browser.execute_cdp_cmd("Emulation.setTimezoneOverride", {"timezoneId": "Asia/Tokyo"})
        browser.set_window_size(390, 800)
        browser.get(f"{address}failures")
        find("[name=ended_after]").send_keys("yesterday 9:00\n")
        find("[name=ended_after][value$='09:00:00+09:00']")
        assert find(".cause h3").text.startswith("Down: <b>order</b> <*>")
        assert fits(".cause .count")

        find(".cause .count").click()
        assert fits(".workflows .badge")
        assert find("#total").text == "3 workflows"
        assert not find(".selected").is_displayed()
        find("[data-selects]").click()
        assert find(".selected").is_displayed()
        sent = "return new FormData(document.getElementById('selection')).getAll('id').length"
        assert browser.execute_script(sent) == 3
        assert browser.get_log("browser") == []

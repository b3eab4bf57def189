import html
import re
from datetime import timedelta

import pytest
from selenium.webdriver.common.by import By

from dbos_pg.ui import bulk
from tests.sql.engine import call, insert, rows
from tests.support.awkward import as_superuser
from tests.support.clock import set_clock_offset
from tests.support.processes import DBOS_PG
from tests.support.waiting import wait_until
from tests.ui.browser import open_browser
from tests.ui.helpers import MARKUP, open_dashboard, status_of


@pytest.fixture
def fail(db):
    call(db, "register_queue", "jobs")

    def fail(*ids, **columns):
        [(now,)] = call(db, "_now_ms")
        for each in ids:
            insert(db, each, status="ERROR", updated_at=now, completed_at=now, **columns)

    return fail


def confirm(dashboard, page, **choices):
    form = page.text.partition("<main")[2]
    fields = {}
    for name, value in re.findall(r'type="hidden" name="(.*?)" value="(.*?)"', form):
        fields.setdefault(name, []).append(html.unescape(value))
    return dashboard.post("/bulk", data=fields | choices)


def test_a_selection_is_counted_then_finished_by_one_confirmation(db, dashboard, fail):
    fail(MARKUP, "b", "unticked")
    page = dashboard.get("/bulk", params={"action": "retry", "id": [MARKUP, "b", "<i>gone"]})
    assert "Retry 2 workflows?" in page.text
    assert "1 not found" in page.text
    assert status_of(db, "b") == "ERROR"

    for _click in range(2):
        done = confirm(dashboard, page)
        assert "2 done, 1 skipped." in done.text
    assert "<img src=x" not in page.text + done.text
    assert "<i>" not in page.text + done.text
    assert [status_of(db, each) for each in (MARKUP, "unticked")] == ["ENQUEUED", "ERROR"]
    assert len(call(db, "list_bulk_actions")) == 1


def test_a_filter_takes_none_that_failed_after_the_count(db, dashboard, fail):
    fail("counted", name=MARKUP)
    fail("other")
    page = dashboard.get("/bulk", params={"action": "retry", "name": MARKUP})
    set_clock_offset(db, timedelta(seconds=1))
    fail("later", name=MARKUP)
    done = confirm(dashboard, page)
    assert "1 done, 1 skipped." in done.text
    assert [row.workflow_id for row in call(db, "list_workflows", "enqueued")] == ["counted"]
    assert "<img src=x" not in page.text + done.text + dashboard.get("/bulk-actions").text


def test_more_than_were_counted_are_counted_again(db, dashboard, fail):
    fail("a")
    page = dashboard.get("/bulk?action=retry&name=job")
    insert(db, "committed late", status="ERROR", updated_at=1, completed_at=1)
    again = confirm(dashboard, page, spread="Over 1 hour")
    assert again.status_code == 400
    assert "Nothing was started" in again.text
    assert "Retry 2 workflows?" in again.text
    assert '"Over 1 hour" selected' in again.text
    assert call(db, "list_bulk_actions") == []


def test_a_large_selection_is_counted_whole_and_checked_in_part(db, dashboard, fail, monkeypatch):
    monkeypatch.setattr(bulk, "MAX_PREVIEWED", 3)
    monkeypatch.setattr(bulk, "MAX_CHECKED", 2)
    fail(*"abcde")
    page = dashboard.get("/bulk?action=retry&name=job")
    assert "Retry up to 5 workflows?" in page.text
    assert "The other 3 will be checked" in page.text
    assert "5 done" in confirm(dashboard, page).text


def test_a_caution_skips_until_the_operator_insists(db, dashboard, fail):
    fail("a", was_forked_from=True)
    page = dashboard.get("/bulk?action=retry&id=a")
    assert "1 forked" in page.text
    assert "has been forked" in confirm(dashboard, page).text
    assert status_of(db, "a") == "ERROR"
    confirm(dashboard, dashboard.get("/bulk?action=retry&left_by=1"), force="on")
    assert status_of(db, "a") == "ENQUEUED"


def test_only_a_post_advances_an_action_and_it_can_be_stopped(db, dashboard, fail):
    fail("a", "b", "c")
    confirm(dashboard, dashboard.get("/bulk?action=retry&name=job"), spread="Over 1 hour")
    set_clock_offset(db, timedelta(minutes=21))
    assert "1 done, 0 skipped, 2 to go." in dashboard.get("/bulk-action?id=1").text
    assert "2 done, 0 skipped, 1 to go." in dashboard.post("/advance-bulk-action?id=1").text
    assert "1 left alone." in dashboard.post("/stop-bulk-action?id=1").text


@pytest.mark.parametrize(
    ("path", "said"),
    [
        ("/bulk?action=delete", "nothing is selected"),
        ("/bulk?action=delete&name=+", "nothing is selected"),
        ("/bulk?action=fork&id=a", "action must be one of"),
        ("/bulk?action=retry&name=job", "over 2 workflows match"),
        ("/bulk-action?id=7", "bulk action 7 does not exist"),
    ],
)
def test_refusals(dashboard, fail, monkeypatch, path, said):
    monkeypatch.setattr(bulk, "MAX_WORKFLOWS", 2)
    fail("a", "b", "c")
    page = dashboard.get(path)
    assert page.status_code == 400
    assert said in page.text


def test_a_reader_is_offered_nothing(db, dashboard, database_url, fail):
    fail("a")
    operators_page = dashboard.get("/bulk?action=retry&id=a")
    call(db, "start_bulk_action", "retry", ["a"])
    role = f"reader_{db.info.dbname}"
    db.execute(f"create role {role}; select dbos.grant_access('{role}', 'reader')")
    db.execute(f"alter database {db.info.dbname} set role = {role}")
    reader = open_dashboard(as_superuser(database_url))

    for path in ("/bulk?action=retry&id=a", "/bulk-action?id=1", "/bulk-actions"):
        page = reader.get(path)
        assert page.status_code == 200
        assert 'method="post"' not in page.text
    assert confirm(reader, operators_page).status_code == 403
    for path in ("/advance-bulk-action?id=1", "/stop-bulk-action?id=1"):
        assert reader.post(path).status_code == 403
    db.execute(f"alter database {db.info.dbname} reset role")


def test_an_open_page_carries_out_a_spread_retry_with_no_worker(db, database_url, fail, spawn):
    fail("a", "b")
    fail(MARKUP, was_forked_from=True)
    server = spawn(*DBOS_PG, "ui", "--port", 0, "--database-url", database_url)
    address = wait_until(lambda: re.search(r"http://127\.0\.0\.1:\d+/", server.log))[0]

    with open_browser() as browser:
        browser.implicitly_wait(30)

        def showing(text):
            return browser.find_element(By.XPATH, f"//main//*[contains(text(), '{text}')]")

        browser.get(f"{address}bulk?action=retry&name=job")
        assert browser.find_element(By.CSS_SELECTOR, ".finding a.id").text == MARKUP
        showing("Over 1 hour").click()
        browser.find_element(By.CSS_SELECTOR, "main button").click()
        showing("No worker is carrying this out")
        for hours in (1, 2):
            set_clock_offset(db, timedelta(hours=hours))
            wait_until(lambda done=hours: call(db, "list_bulk_actions")[0].remaining <= 2 - done)
        showing("2 done, 1 skipped.")

        browser.set_window_size(390, 800)
        assert browser.execute_script("return document.body.scrollWidth <= innerWidth")
    assert rows(db, "select outcomes from dbos.bulk_actions") == [({"retried": 2, "forked": 1},)]


def test_a_filter_that_is_only_space_is_still_carried_to_the_action(db, dashboard, fail):
    insert(db, " ")
    fail("child", parent_workflow_id=" ")
    fail("stranger")
    page = dashboard.get("/bulk", params={"action": "retry", "parent": " "})
    assert "Retry 1 workflow?" in page.text
    assert 'name="parent" value=" "' in page.text
    confirm(dashboard, page)
    assert [status_of(db, each) for each in ("child", "stranger")] == ["ENQUEUED", "ERROR"]


def test_the_list_leads_back_to_bulk_actions(dashboard):
    assert 'href="/bulk-actions"' in dashboard.get("/workflows").text


def test_confirming_a_group_says_what_its_error_is(db, dashboard, fail):
    fail("w", error='{"name": "Declined", "message": "<i>no funds"}')
    [group] = call(db, "list_failures")
    page = dashboard.get("/bulk", params={"action": "retry", "cause": group.cause})
    assert "Declined: &lt;i&gt;no funds" in page.text

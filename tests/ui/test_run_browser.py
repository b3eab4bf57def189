import re

from selenium.webdriver import Keys
from selenium.webdriver.common.by import By

from tests.inspect.scenes import ERROR
from tests.sql.engine import insert
from tests.support.processes import DBOS_PG
from tests.support.waiting import wait_until
from tests.ui.browser import open_browser
from tests.ui.helpers import MARKUP

IS_IN_VIEW = """
    const box = arguments[0].getBoundingClientRect();
    return box.top >= 0 && box.bottom <= innerHeight && box.right <= innerWidth;
"""


def test_a_person_on_a_phone_goes_to_the_failing_step_by_keyboard(db, database_url, spawn):
    insert(db, "w", status="ERROR", error=ERROR, name="n" * 200)
    insert(db, MARKUP, status="ERROR", parent_workflow_id="w")
    db.execute(
        "insert into dbos.operation_outputs (workflow_uuid, function_id, function_name, task,"
        " error, started_at_epoch_ms, completed_at_epoch_ms)"
        " select 'w', n, %s, '0.' || n %% 2, case n when 250 then %s end, 10 * n, 10 * n + 15"
        " from generate_series(0, 250) as n",
        [MARKUP, ERROR],
    )
    server = spawn(*DBOS_PG, "ui", "--port", 0, "--database-url", database_url)
    address = wait_until(lambda: re.search(r"http://127\.0\.0\.1:\d+/", server.log))[0]

    with open_browser() as browser:
        browser.implicitly_wait(30)
        browser.set_window_size(390, 800)

        def find(selector):
            return browser.find_element(By.CSS_SELECTOR, selector)

        def wait_to_see(selector):
            wait_until(lambda: browser.execute_script(IS_IN_VIEW, find(selector)))

        browser.get(f"{address}workflow?id=w")
        wait_to_see("h1 .badge")
        assert browser.execute_script("return document.body.scrollWidth <= innerWidth")
        assert find("#family a.id").text == MARKUP
        assert len(browser.find_elements(By.CSS_SELECTOR, ".lane")) == 2

        browser.find_element(By.PARTIAL_LINK_TEXT, "Failed at step 250").send_keys(Keys.ENTER)
        wait_to_see("#step-250 .headline")
        assert find("#step-250 .name").text.startswith(MARKUP)

        find("#chosen-step").send_keys("170", Keys.ENTER)
        wait_to_see("#step-170[open] summary")
        browser.switch_to.active_element.send_keys(Keys.ENTER)
        find("#step-170:not([open])")

        assert browser.get_log("browser") == []

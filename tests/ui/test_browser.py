import re

from selenium.webdriver.common.by import By

import dbos_pg as dbos
from tests.support.processes import DBOS_PG
from tests.support.waiting import wait_until
from tests.ui.browser import open_browser
from tests.ui.helpers import MARKUP, status_of


def test_a_person_finds_a_workflow_then_cancels_resumes_and_forks_it(app, db, database_url, spawn):
    @dbos.step
    def echo(text):
        return text

    @app.workflow
    def approve(text):
        echo(text)
        dbos.recv(timeout=3600)

    server = spawn(*DBOS_PG, "ui", "--port", 0, "--database-url", database_url)
    app.launch()
    approve.options(workflow_id=MARKUP).start("<b>bold</b>")
    wait_until(lambda: app.list_workflow_steps(MARKUP))
    address = wait_until(lambda: re.search(r"http://127\.0\.0\.1:\d+/", server.log))[0]

    with open_browser() as browser:
        browser.implicitly_wait(30)

        def find(selector):
            return browser.find_element(By.CSS_SELECTOR, selector)

        def showing(text):
            return browser.find_element(By.XPATH, f"//main//*[starts-with(text(), '{text}')]")

        browser.get(address)
        assert find("rect.backlog").size["height"] > 0
        assert find("header").value_of_css_property("display") == "flex"

        find("[type=search]").send_keys("a/..\n")
        find(".filters + section a.id").click()
        find(".step summary").click()
        assert find(".heading .id").text == MARKUP
        assert find(".step pre").text == '"<b>bold</b>"'

        size = browser.get_window_size()
        browser.set_window_size(390, 800)
        assert find(".finding > div").location["x"] == find(".finding .badge").location["x"]
        browser.set_window_size(**size)

        showing("Cancel…").click()
        showing("Cancel workflow").click()
        showing("Cancelled.")
        assert status_of(db, MARKUP) == "CANCELLED"

        showing("Resume").click()
        showing("Resumed:")
        assert status_of(db, MARKUP) != "CANCELLED"

        # A form that was drawn before the worker's claim would be refused as out of date.
        wait_until(lambda: status_of(db, MARKUP) == "PENDING")
        browser.refresh()
        showing("Fork…").click()
        showing("Fork workflow").click()
        showing("Forked.")
        assert find("dd a.id").text == MARKUP

        # Anything that the content security policy blocked, or that failed to load, is logged.
        assert browser.get_log("browser") == []

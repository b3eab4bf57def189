import re
from decimal import Decimal
from urllib.parse import urlencode

from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

import dbos_pg as dbos
from tests.support.processes import DBOS_PG
from tests.support.waiting import wait_until
from tests.ui.browser import open_browser
from tests.ui.helpers import MARKUP


def test_a_person_starts_a_workflow_asks_it_and_follows_its_stream(app, database_url, spawn):
    @app.workflow(name="quote")
    def quote(code: str, price: Decimal, is_urgent: bool, note: str | None = "unset"):
        dbos.set_event("given", repr((code, price, is_urgent, note)))
        request = dbos.recv_request("question", timeout=3600)
        dbos.recv("go", timeout=3600)
        request.reply(request.value.upper())
        dbos.write_stream("log", "<i>done</i>")
        dbos.close_stream("log")

    server = spawn(*DBOS_PG, "ui", "--port", 0, "--database-url", database_url)
    app.launch()
    address = wait_until(lambda: re.search(r"http://127\.0\.0\.1:\d+/", server.log))[0]

    with open_browser() as browser:
        browser.implicitly_wait(60)

        def box(name):
            return browser.find_element(By.NAME, name)

        def showing(text):
            return browser.find_element(By.XPATH, f"//main//*[contains(text(), '{text}')]")

        browser.get(f"{address}start")
        showing("quote").click()
        box("arg.code").send_keys("\n007")
        box("arg.price").send_keys("19,90")
        Select(box("arg.is_urgent")).select_by_visible_text("false")
        Select(box("empty.note")).select_by_visible_text("null")
        box("workflow_id").send_keys(MARKUP)
        showing("Start workflow").click()

        showing("with a point")
        box("arg.price").clear()
        box("arg.price").send_keys("19.90\n")
        showing("Started.")
        assert app.get_event(MARKUP, "given") == repr(("\n007", Decimal("19.90"), False, None))

        browser.get(f"{address}talk?{urlencode({'id': MARKUP})}")
        wait_until(lambda: box("topic").get_property("value") == "question", timeout=60)
        box("message").send_keys("<b>why</b>")
        browser.find_element(By.ID, "as-text").click()
        ActionChains(browser).double_click(showing("Ask for a reply")).perform()
        showing("has not replied yet")
        assert len(app.list_workflow_messages(MARKUP)) == 1

        box("message").send_keys("half typed")
        app.send(MARKUP, None, "go")
        showing("<B>WHY</B>")
        showing("<i>done</i>")
        wait_until(lambda: "It is closed" in browser.page_source, timeout=60)
        assert box("message").get_property("value") == "half typed"

        browser.set_window_size(390, 800)
        assert browser.execute_script("return document.body.scrollWidth <= innerWidth")
        # The refused form is the only failure: nothing was blocked, or failed to load.
        assert [line for line in browser.get_log("browser") if "400" not in line["message"]] == []

"""What the script does, in a browser."""

from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By

from tests.sql.engine import call
from tests.support.waiting import wait_until
from tests.ui.helpers import MARKUP


def find(browser, selector):
    return browser.find_element(By.CSS_SELECTOR, selector)


def shown(browser):
    return browser.execute_script("return document.querySelector('main').innerText")


def test_a_refresh_keeps_scroll_focus_and_typed_text(db, address, browser, enqueue):
    for number in range(40):
        call(db, "register_queue", f"q{number:02}")
    browser.get(f"{address}/queues")
    button = find(browser, "[aria-label='Pause q30']")
    browser.execute_script("arguments[0].focus()", button)
    top = "return arguments[0].getBoundingClientRect().top"
    before = browser.execute_script(top, button)
    assert browser.execute_script("return scrollY") > 0

    call(db, "register_queue", "q00 newcomer")
    wait_until(lambda: "newcomer" in shown(browser))
    assert browser.switch_to.active_element == button
    assert abs(browser.execute_script(top, button) - before) <= 1

    ActionChains(browser).send_keys(Keys.ENTER).perform()
    assert "Paused queue q30" in find(browser, "#banner").text
    browser.refresh()
    assert "Paused queue" not in shown(browser)

    enqueue("w")
    browser.get(f"{address}/workflow?id=w")
    browser.find_element(By.XPATH, "//summary[starts-with(., 'Fork')]").click()
    field = find(browser, "[name=version]")
    field.send_keys("half typ")
    call(db, "cancel_workflow", "w")
    wait_until(lambda: "cancelled" in find(browser, "h1").text)
    ActionChains(browser).send_keys("ed").perform()
    assert field.get_property("value") == "half typed"

    # The form was begun on the earlier state.
    field.send_keys(Keys.ENTER)
    assert "Nothing was done" in find(browser, "#banner").text
    assert browser.get_log("browser") == []


def test_a_page_says_when_it_is_stale_and_can_be_paused(db, address, browser, enqueue):
    enqueue("w")
    browser.get(f"{address}/workflow?id=w")
    call(db, "delete_workflow", "w")
    wait_until(lambda: "there is no workflow" in find(browser, "#stale").text)

    enqueue("w", name="reborn")
    wait_until(lambda: "reborn" in shown(browser))
    assert not find(browser, "#stale").is_displayed()

    find(browser, "#live").click()
    browser.refresh()
    assert find(browser, "#live").text == "Resume updates"


def test_times_are_local_with_utc_on_hover_and_dark_mode_is_dark(db, address, browser):
    call(db, "register_queue", MARKUP)
    db.execute("update dbos.audit_entries set done_at = 0")
    browser.execute_cdp_cmd("Emulation.setTimezoneOverride", {"timezoneId": "Asia/Kolkata"})
    dark = {"features": [{"name": "prefers-color-scheme", "value": "dark"}]}
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", dark)
    browser.get(f"{address}/audit")

    time = find(browser, "time")
    assert "5:30:00" in time.text
    assert time.get_attribute("title") == "1970-01-01 00:00:00 UTC"
    assert MARKUP in shown(browser)
    assert find(browser, "body").value_of_css_property("background-color") == "rgba(17, 20, 24, 1)"


def test_on_a_phone_what_needs_attention_comes_first(db, address, browser, enqueue):
    enqueue("w" * 200, name="n" * 300)
    enqueue("f" * 200, name="n" * 300)
    db.execute(
        "update dbos.workflow_status set status = 'ERROR', completed_at = 1"
        " where workflow_uuid ^@ 'f'"
    )
    phone = {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    browser.get(address)

    assert find(browser, "#attention .badge").location["y"] < 300
    status = find(browser, "td .badge").rect
    assert status["x"] + status["width"] <= 390
    last_page = find(browser, "header nav a:last-child").rect
    assert last_page["x"] + last_page["width"] <= 390
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 390


def test_a_reader_is_offered_no_button(db, address, browser, enqueue):
    enqueue("w")
    enqueue("stopped")
    call(db, "cancel_workflow", "stopped")
    call(db, "register_queue", "jobs")
    call(db, "create_schedule", "nightly", "job", "0 2 * * *", application="shop")
    paths = ["/", "/workflows", "/workflow?id=w", "/workflow?id=stopped", "/queues"]
    paths += ["/queue?name=jobs", "/schedules"]
    offers = (
        "return document.querySelectorAll('form[method=post], [action*=bulk], [href*=bulk]').length"
    )

    def offering():
        return [
            path
            for path in paths
            if (browser.get(address + path) or browser.execute_script(offers))
        ]

    assert offering() == paths

    role = f"reader_{db.info.dbname}"
    db.execute(f"create role {role}")
    call(db, "grant_access", role, "reader")
    db.execute(f"alter database {db.info.dbname} set role = {role}")
    assert offering() == []
    assert "nightly" in shown(browser)
    db.execute(f"alter database {db.info.dbname} reset role")


def test_a_selection_is_made_by_keyboard_and_outlasts_a_refresh(address, browser, enqueue):
    for number in range(40):
        enqueue(f"w{number:02}")
    browser.get(f"{address}/workflows")
    find(browser, "[aria-label='Select w39']").send_keys(Keys.SPACE)
    covered = browser.execute_script("""
        return [...document.querySelectorAll("[name=id]")].filter((box) => {
            box.focus();
            const bar = document.querySelector(".selected").getBoundingClientRect();
            return box.getBoundingClientRect().bottom > bar.top;
        }).length
    """)
    assert covered == 0

    enqueue("newcomer")
    wait_until(lambda: "41 workflows" in shown(browser))
    find(browser, "[aria-label='Cancel the selected']").send_keys(Keys.ENTER)
    assert find(browser, "[method=post] [name=id]").get_property("value") == "w39"
    find(browser, "[method=post] button").send_keys(Keys.ENTER)
    assert "1 done, 0 skipped" in find(browser, "#progress").text

import json

import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

import dbos_pg as dbos
from dbos_pg.ui import create_app
from tests.inspect.scenes import stage
from tests.ui.helpers import MARKUP, in_process, listed_ids, next_page, open_dashboard


def test_shows_a_failure_with_its_child_and_traceback_and_retries_it(app, dashboard):
    outages = [ConnectionError("<i>gateway</i> is down")]

    @dbos.step
    def charge():
        if outages:
            raise outages.pop()

    @app.workflow
    def label():
        pass

    @app.workflow
    def checkout():
        label.options(workflow_id="the/child").start().result()
        charge()

    app.launch()
    handle = checkout.options(workflow_id="o-1").start()
    with pytest.raises(ConnectionError):
        handle.result()

    page = dashboard.get("/workflow?id=o-1").text
    assert "ConnectionError: &lt;i&gt;gateway" in page
    assert "<pre>Traceback (most recent call last)" in page
    assert 'href="/workflow?id=the%2Fchild"' in page
    assert "retry_workflow" in page
    assert listed_ids(dashboard.get("/workflows?parent=o-1")) == ["the/child"]
    assert listed_ids(dashboard.get("/")) == ["o-1"]

    assert "Retried" in dashboard.post("/retry?id=o-1").text
    app.retrieve_workflow("o-1").result(timeout=30)


def test_latest_errors_go_by_when_they_failed(dashboard, db):
    def end(status, first, last):
        db.execute(
            "insert into dbos.workflow_status (workflow_uuid, status, created_at, completed_at)"
            " select n, %s, 10000 - n, n from generate_series(%s::int, %s::int) as n",
            [status, first, last],
        )

    end("ERROR", 1, 7)
    assert listed_ids(dashboard.get("/")) == list("765432")
    end("SUCCESS", 8, 5010)
    assert listed_ids(dashboard.get("/")) == list("765432")


def test_every_page_shows_text_as_text(dashboard, db, enqueue):
    enqueue(MARKUP, name=MARKUP, args=json.dumps([MARKUP, "\0"]), queue=MARKUP)
    db.execute("select dbos.register_worker('me', %s, '[]')", [MARKUP])
    db.execute(
        "select dbos.create_schedule(%s, %s, '0 2 * * *', application => 'a')", [MARKUP, MARKUP]
    )
    pages = [dashboard.get(path) for path in ("/", "/queues", "/workers", "/schedules")]
    pages += [dashboard.get("/workflows", params={name: MARKUP}) for name in ("name", "status")]
    pages += [dashboard.get("/workflow", params={"id": id_}) for id_ in (MARKUP, f"{MARKUP}?")]

    assert [page.status_code for page in pages] == [200] * 5 + [400, 200, 404]
    for page in pages:
        assert "&lt;img src=x&gt;" in page.text
        assert "<img src=x>" not in page.text


def test_the_default_queue_needs_no_registering(dashboard, db, enqueue):
    db.execute("select dbos.enqueue('greet', workflow_id => 'w', application => 'shop')")
    page = dashboard.get("/queues").text
    assert (">(default)</a>" in page, "unregistered" in page) == (True, False)

    enqueue("other")
    assert "unregistered" in dashboard.get("/queues").text
    assert listed_ids(dashboard.get("/workflows?queue=(default)")) == ["w"]


def test_pages_through_a_search(dashboard, db, enqueue):
    db.execute(
        "select dbos.enqueue('greet', '[]', 'mail', 'g/' || n) from generate_series(1, 70) n"
    )
    enqueue("other")

    first = dashboard.get("/workflows", params={"q": " g/ ", "status": "Enqueued", "period": "1h"})
    second = next_page(dashboard, first)

    assert len(listed_ids(first)) == 50
    assert sorted(listed_ids(first) + listed_ids(second)) == sorted(f"g/{n + 1}" for n in range(70))
    assert next_page(dashboard, second) is None
    assert dashboard.get("/workflows?q=other&open=1").url.path == "/workflow"


def test_a_page_stays_small_whatever_is_stored(dashboard, db, enqueue):
    enqueue("big", args=json.dumps(["x" * 3_000_000]))
    db.execute(
        "insert into dbos.operation_outputs"
        " (workflow_uuid, function_id, function_name, output, completed_at_epoch_ms)"
        " select 'big', n, 'part', repeat('[', 5000), dbos._never()"
        " from generate_series(0, 999) as n"
    )
    db.execute("update dbos.workflow_status set workflow_deadline_epoch_ms = dbos._never()")

    page = dashboard.get("/workflow?id=big")

    assert len(page.content) < 700_000
    assert "the start of 3.0 MB" in page.text
    assert "Open step 199<" in next_page(dashboard, page).text
    assert "[" * 5000 in dashboard.get("/step?id=big&step=999").text


def test_works_under_a_prefix_and_forks_once_for_two_clicks(database_url, db, enqueue):
    enqueue("w")
    site = in_process(Starlette(routes=[Mount("/ops/flows", create_app(database_url))]))

    for _ in range(2):
        page = site.post("/ops/flows/fork?id=w", data={"start_step": "0", "new_id": "copy"})

    assert page.url.path == "/ops/flows/workflow"
    assert page.text.count('="/') == page.text.count('="/ops/flows/')
    assert site.get("/ops/flows/static/style.css").status_code == 200
    assert db.execute("select count(*) from dbos.workflows").fetchone() == (2,)


def test_bad_input_gets_its_cause(dashboard):
    for path, cause in {
        "/?period=soon": "period must be",
        "/workflow": "id is missing",
        "/workflow?id=%00": "NUL",
        "/workflow?id=w&start=99999999999": "start must be",
        "/workflows?attributes=tenant": "JSON",
        "/workflows?after_time=soon&after_id=w": "timestamp",
    }.items():
        page = dashboard.get(path)
        assert (page.status_code, cause in page.text) == (400, True), path


def test_says_why_the_database_cannot_be_read(empty_database_url):
    for url, cause in ((empty_database_url, "dbos-pg migrate"), (None, "no database answered")):
        page = open_dashboard(url).get("/")
        assert (page.status_code, cause in page.text) == (503, True)


def test_shows_waits_back_offs_forks_and_what_a_retry_forgets(dashboard, db):
    def page(workflow_id):
        return dashboard.get("/workflow", params={"id": workflow_id}).text

    stage(db)
    assert "waits up to 1 day for a message on topic &#39;&lt;approval&gt;" in page("waiting")
    assert "DBOS.sleep" not in page("waiting")
    assert "the time limit of step 0" in dashboard.get("/step?id=waiting&step=1").text
    assert "failed 3 times; next attempt in" in page("flaky")
    assert "After the failure it ran step 2, &#39;&lt;refund&gt;" in page("refunded")
    assert "Retry anyway" in page("refunded")

    search = "/workflows?error=courier&failed_step=<ship>&partition=refunded&forked=not+yet"
    assert listed_ids(dashboard.get(search)) == ["refunded"]
    copy = dashboard.post("/fork?id=refunded", data={"new_id": "copy"})
    assert (listed_ids(copy), listed_ids(dashboard.get(search))) == (["refunded"], [])
    assert listed_ids(dashboard.get("/workflow?id=refunded")) == ["copy"]
    assert "<small>forked</small>" in dashboard.get("/workflows?status=error").text

    retried = dashboard.post("/retry?id=refunded").text
    assert "not reversed" in retried
    assert "&lt;refund&gt;" in retried.partition("Forgotten by a retry")[2]

"""The page of one workflow."""

import asyncio
import html
import json
import re
import threading

import pytest

import dbos_pg as dbos
from tests.inspect.scenes import ERROR, stage
from tests.sql.engine import Worker, call, insert, item, refused
from tests.support.awkward import as_superuser
from tests.support.waiting import wait_until
from tests.ui.helpers import MARKUP, open_dashboard


@pytest.fixture
def page(dashboard):
    def page(workflow_id, path="/workflow", **query):
        answer = dashboard.get(path, params={"id": workflow_id, **query})
        assert answer.status_code == 200, answer.text
        return answer.text

    return page


@pytest.fixture
def worker(db):
    call(db, "register_queue", "jobs", application="shop")
    return Worker(db, "worker", lease="1 hour")


def section(page, element_id):
    return page.partition(f' id="{element_id}"')[2].partition("</section>")[0]


def lanes(page):
    found = re.findall(r'class="lane">\s*<span>(.*?)</span>', page)
    return [re.sub("<.*?>", "", label) for label in found]


def record(db, workflow_id, steps, failing=(), error=ERROR):
    db.execute(
        "insert into dbos.operation_outputs (workflow_uuid, function_id, function_name, kind,"
        " error, started_at_epoch_ms, completed_at_epoch_ms)"
        " select %s, n, 'part', 'step', case when n = any(%s) then %s end, 10 * n, 10 * n + 9"
        " from generate_series(0, %s - 1) as n",
        [workflow_id, list(failing), error, steps],
    )


def test_each_task_has_a_lane_and_steps_side_by_side_have_tracks(app, page):
    @dbos.step
    async def fetch():
        await asyncio.sleep(0.01)

    @app.workflow
    async def gathers():
        async def branch():
            await fetch()
            await fetch()

        await asyncio.gather(branch(), branch())
        await fetch()

    all_begun = threading.Barrier(3)

    @dbos.step
    def meet():
        all_begun.wait(30)
        threading.Event().wait(0.05)

    @dbos.step
    def quick():
        pass

    @app.workflow
    def starts():
        for handle in [meet.start() for _ in range(3)]:
            handle.result()

    @app.workflow
    def in_turn():
        for _ in range(80):
            quick()

    app.launch()
    asyncio.run(gathers.options(workflow_id="gathers")())
    starts.options(workflow_id="starts")()
    in_turn.options(workflow_id="in turn")()

    assert [label.split()[0] for label in lanes(page("gathers"))] == ["Body", "Task", "Task"]
    assert lanes(page("starts")) == ["Body 3 side by side"]
    assert lanes(page("in turn")) == []


def test_shows_a_running_step_with_its_progress_and_its_failed_attempt(db, page, worker):
    run = worker.take("w")
    worker.fail(run, error=ERROR)
    step = {"step_id": 0, "name": "step", "attempt": 2}
    call(db, "note_attempts", [item(run, elapsed_ms=5000, **step)])
    progress = {"progress": json.dumps(MARKUP), "serialization": "portable_json"}
    call(db, "perform_steps", [item(run, act="store_progress", report_number=1, **step | progress)])

    [row] = call(db, "explain_timeline", "w")
    assert (row.state, row.attempts, row.headline) == ("running", 2, "Down: no courier")
    assert json.loads(row.progress) == MARKUP
    for shown in (page("w"), page("w", "/step", step=0)):
        assert "Attempt 2 is running" in shown
        assert "Down: no courier" in shown
        assert ("&lt;img src=x&gt;" in shown, "<img src=x>" in shown) == (True, False)
    assert "&lt;img src=x&gt;" in section(page("w", start=500), "running")

    worker.checkpoint(run, output="1", attempts=2)
    assert "Running now" not in page("w")
    assert "1 earlier attempt failed" in page("w")


def test_links_the_failing_step_and_opens_its_page_of_the_timeline(db, dashboard, page):
    insert(db, "w", status="ERROR", error=ERROR)
    record(db, "w", 251, failing=[130, 250])

    link = re.search(r'href="([^"]*)">Failed at step 250: part', page("w"))[1]
    opened = dashboard.get(html.unescape(link)).text
    assert 'class="step chosen" id="step-250" open' in opened
    assert "Steps 200 to 250 of 250" in opened
    assert "next is step 130" in page("w")
    assert "next is step 250" in page("w", step=130)


def test_a_step_that_was_handled_is_not_called_the_failure(db, page, worker):
    run = worker.take("w")
    worker.checkpoint(run, error=ERROR)
    worker.finish(run, error=ERROR, aftermath_step_id=0)

    assert "Failed at step" not in page("w")


def test_a_mistyped_step_is_kept_beside_its_cause(db, page):
    insert(db, "w")
    record(db, "w", 3)

    assert "The timeline has no step 900." in page("w", step=900)
    assert "step must be a whole number" in page("w", step="<ten>")
    assert 'value="&lt;ten&gt;"' in page("w", step="<ten>")


def test_a_large_error_shows_its_headline_and_traceback_everywhere(app, dashboard, page):
    outages = [ValueError("<b>refused</b> " + "x" * 140_000)]

    @dbos.step
    def charge():
        if outages:
            raise outages.pop()

    @app.workflow
    def pay():
        charge()

    app.launch()
    with pytest.raises(ValueError, match="refused"):
        pay.options(workflow_id="w")()
    parts = [section(page("w"), "timeline"), section(page("w"), "payload-error")]
    parts.append(page("w", "/step", step=0))
    dashboard.post("/retry?id=w")
    wait_until(lambda: app.list_forgotten_steps("w"))
    parts.append(section(page("w"), "forgotten"))

    for part in parts:
        assert 'class="headline">ValueError: &lt;b&gt;refused' in part
        assert "<pre>Traceback (most recent call last)" in part
        assert "in charge" in part


@pytest.mark.parametrize(
    ("stored", "headline", "traceback"),
    [
        (json.dumps({"name": "E", "message": "a\0b", "traceback": "t"}), "E: a\ufffdb", "t"),
        (json.dumps({"message": "\ud800 😀 \udc00\ud800"}), "\ufffd 😀 \ufffd\ufffd", None),
        (json.dumps({"message": "\\u0000 \\U \\\0"}), "\\u0000 \\U \\\ufffd", None),
        (json.dumps({"data": {"name": "inner", "traceback": "x"}, "name": "E"}), "E", None),
        ('{"name": 7, "message": {"a": 1}, "code": 1e999999}', '7: {"a": 1}', None),
        ("gASVAAAA", None, None),
        ('["name"]', None, None),
        ("null", None, None),
        ("", None, None),
        pytest.param("[" * 200_000, None, None, id="deep"),
    ],
)
def test_any_stored_error_is_shown(db, page, stored, headline, traceback):
    insert(db, "w", status="ERROR", error=stored)
    record(db, "w", 1, failing=[0], error=stored)

    assert call(db, "explain_error", "w") == [(headline, traceback)]
    assert (headline or stored[:1]) in html.unescape(section(page("w"), "timeline"))


def test_a_page_of_large_errors_reads_only_some_whole(db):
    error = {"name": "E", "message": 'é"' * 50_000, "traceback": "first" + "-" * 9000 + "last"}
    insert(db, "w")
    record(db, "w", 30, failing=range(30), error=json.dumps(error))

    rows = call(db, "explain_timeline", "w")

    assert all(row.headline.startswith('E: é"é"') for row in rows)
    assert re.fullmatch(r"first-+\n\[\.\.\.]\n-+last", rows[0].traceback)
    assert rows[-1].traceback is None
    assert call(db, "explain_timeline", "w", 29)[0].traceback == rows[0].traceback


def test_children_are_told_apart_and_many_waits_are_summed_up(db, page, worker):
    run = worker.take(MARKUP)
    request = {"workflow_name": "job", "queue_name": "jobs", "inputs": ["{}"] * 30, "many": True}
    [started] = call(db, "start_children", [item(run, step_id=0, request=request)])
    children = started.detail["ids"]
    waits = [{"step_id": 30 + n, "kind": "outcome", "id": id_} for n, id_ in enumerate(children)]
    call(db, "suspend_workflows", [item(run, waits=waits)])
    call(db, "cancel_workflow", children[29])

    shown = page(MARKUP)

    assert "<img src=x>" not in shown
    last = html.unescape(section(shown, "step-29").partition("</summary>")[0])
    assert f'{children[29]}</a> <span class="badge cancelled">' in last
    assert children[0] in html.unescape(section(shown, "step-30").partition("</summary>")[0])
    assert "Waiting at step 30" in shown
    assert section(shown, "explanation").count('<a href="/workflow?id=a') == 5
    assert "And 25 more like it." in shown
    family = section(shown, "family")
    assert (">1 cancelled</a>" in family, ">29 enqueued</a>" in family) == (True, True)
    assert family.count('<li id="child-') == 20
    ids = re.findall(r' id="(.*?)"', shown)
    assert len(ids) == len(set(ids))


def test_pages_through_steps_that_back_off(db):
    insert(db, "w", status="PENDING")
    db.execute(
        "insert into dbos.step_failures"
        " select 'w', n, 'part', 1, null, dbos._never() from generate_series(0, 9) as n"
    )

    assert [row.step_id for row in call(db, "explain_timeline", "w", 2, 3)] == [2, 3, 4]
    assert len(call(db, "explain_steps", "w")) == 10
    with refused(db, "nobody", "DB002"):
        call(db, "explain_timeline", "nobody")


def test_buttons_carry_the_state_shown_and_a_reader_has_none(db, database_url, page):
    stage(db)
    call(db, "cancel_workflow", "flaky")
    ids = ("refunded", "waiting", "flaky")
    for shown in map(page, ids):
        assert shown.count('method="post"') == shown.count('name="seen"') > 0
        assert "/bulk?action=delete&amp;id=" in shown

    role = f"reader_{db.info.dbname}"
    db.execute(f"create role {role}")
    call(db, "grant_access", role, "reader")
    db.execute(f"alter database {db.info.dbname} set role = {role}")
    reader = open_dashboard(as_superuser(database_url))
    for workflow_id in ids:
        shown = reader.get("/workflow", params={"id": workflow_id}).text
        assert f"/talk?id={workflow_id}" in shown
        assert not re.search(r'method="post"|/bulk|<button', shown.partition("<main")[2])
    db.execute(f"alter database {db.info.dbname} reset role")


@pytest.mark.parametrize("amount", ["1234567890123456.78", "10.10", "1e400", "0.5"])
def test_a_number_is_shown_as_it_was_stored(page, enqueue, amount):
    enqueue("w", args=f"[{amount}]")
    assert re.search(rf"\[\s*{re.escape(amount)}\s*\]", page("w"))

import html
import json
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from starlette.applications import Starlette
from starlette.authentication import AuthCredentials, AuthenticationBackend, SimpleUser
from starlette.middleware import Middleware
from starlette.middleware.authentication import AuthenticationMiddleware
from starlette.routing import Mount

import dbos_pg as dbos
from dbos_pg.ui import create_app, hints
from tests.sql import engine
from tests.sql.engine import Worker, call, rows, value
from tests.support.clock import set_clock_offset
from tests.support.processes import DBOS_PG
from tests.support.waiting import wait_until
from tests.ui.helpers import (
    MARKUP,
    TOKEN,
    banner,
    in_process,
    listed_ids,
    next_page,
    open_dashboard,
    status_of,
    submit,
)

BLOCKED = "select from pg_locks where not granted and pg_backend_pid() = any(pg_blocking_pids(pid))"


@pytest.fixture
def worker(db):
    call(db, "register_queue", "jobs", concurrency=1, application="shop")
    return Worker(db, "worker", lease="1 hour")


def queue(db, name="jobs"):
    [row] = rows(db, "select * from dbos.queue_stats where name = %s", name)
    return row


def problems(db):
    return [(row.problem, row.subject, row.workflows) for row in rows(db, "table dbos.problems")]


def test_work_that_has_long_stood_behind_a_limit_needs_attention(db, worker, dashboard):
    worker.take(MARKUP)
    for number in range(40, 0, -1):
        engine.enqueue(db, f"w{number}")
    db.execute("update dbos.workflow_status set created_at = 1, updated_at = updated_at - 1000 "
               "where workflow_uuid = 'w40'")  # fmt: skip
    set_clock_offset(db, timedelta(minutes=14))
    assert "Nothing is stuck." in dashboard.get("/").text

    set_clock_offset(db, timedelta(hours=9))
    engine.enqueue(db, "fresh")
    page = dashboard.get("/")
    assert problems(db) == [("long_wait", "w40", 40)]
    assert "The oldest has waited 9 hours" in page.text
    [holder] = re.findall(r'slots are held by <a href="(.*?)"', page.text)
    assert dashboard.get(html.unescape(holder)).status_code == 200

    assert banner(submit(dashboard, page, "Raise the limit")) == "Done: raise the limit."
    assert "no longer holds" in banner(submit(dashboard, page, "Raise the limit"))
    assert queue(db).concurrency == 2
    assert "It waits for a free slot on a worker" in dashboard.get("/").text

    call(db, "pause_queue", "jobs")
    assert [problem for problem, *_ in problems(db)] == ["paused_queue"]


def test_a_wait_in_line_starts_again_when_a_workflow_is_resumed_or_released(db, worker):
    engine.enqueue(db, "resumed")
    engine.enqueue(db, "delayed", delay="9 hours")
    call(db, "cancel_workflow", "resumed")
    set_clock_offset(db, timedelta(hours=9, minutes=1))
    call(db, "resume_workflow", "resumed")
    worker.claim(0)
    assert problems(db) == []


@pytest.mark.parametrize(
    ("hint", "label"),
    [
        ("select dbos.resume_queue('a''); drop table b; --');", "Resume the queue"),
        ("select dbos.resume_queue(E'a\\\\\n');", "Resume the queue"),
        ("select dbos.resume_workflow('w', queue_name => '...');", None),
        ("select dbos.discard_message('w', 'm'); select dbos.retry_workflow('w');", None),
        ("select dbos.retry_workflow('w'); select dbos.retry_workflow('w');", None),
        ("select dbos.resume_workflow(workflow_id) from dbos.workflows where ('a');", None),
        ("select dbos.send_message('w', '\"your message\"');", None),
        ("Start one: dbos-pg worker MODULE:APP", None),
    ],
)
def test_only_a_hint_of_one_whole_call_is_a_button(hint, label):
    button = hints.button(hint)
    assert (button and button.label) == label


def test_a_hint_acts_on_the_name_that_it_quotes(db, dashboard, enqueue):
    name = f"{MARKUP}\n%s"
    enqueue("w", queue=name)
    submit(dashboard, dashboard.get("/"), "Register the queue")
    assert queue(db, name).is_registered


def test_a_button_acts_on_the_state_that_its_page_showed(db, worker, dashboard):
    error = '{"name":"Down","message":"no"}'
    worker.finish(worker.take("w"), error=error)
    seen = {"seen": value(db, "state_stamp", "workflow", "w")}
    set_clock_offset(db, timedelta(seconds=1))
    assert banner(dashboard.post("/retry?id=w", data=seen)).startswith("Retried")
    assert banner(dashboard.get("/workflow?id=w&done=retried")) is None

    [run] = worker.claim()
    worker.finish(run, error=error)
    for action in ("retry", "resume", "cancel", "fork"):
        page = dashboard.post(f"/{action}?id=w", data=seen)
        assert "changed since the page was drawn. Its status is now error." in banner(page)
    assert [(row.workflow_id, row.status) for row in call(db, "list_workflows")] == [("w", "ERROR")]


def test_a_change_that_commits_while_a_button_waits_is_seen(db, connect, dashboard, enqueue):
    enqueue("w")
    call(db, "cancel_workflow", "w")
    seen = {"seen": value(db, "state_stamp", "workflow", "w")}
    set_clock_offset(db, timedelta(seconds=1))
    other = connect()
    with ThreadPoolExecutor() as pool:
        with other.transaction():
            call(other, "resume_workflow", "w")
            call(other, "cancel_workflow", "w")
            answer = pool.submit(dashboard.post, "/resume?id=w", data=seen)
            wait_until(lambda: other.execute(BLOCKED).fetchall())
        assert "Nothing was done" in banner(answer.result())
    assert status_of(db, "w") == "CANCELLED"


def test_a_page_is_of_one_snapshot(db, connect, dashboard, enqueue):
    enqueue("w")
    other = connect()
    with ThreadPoolExecutor() as pool:
        with other.transaction():
            # The page reads the workflow's row, and then waits to read its steps.
            other.execute("lock dbos.operation_outputs")
            answer = pool.submit(dashboard.get, "/workflow?id=w")
            wait_until(lambda: other.execute(BLOCKED).fetchall())
            call(other, "cancel_workflow", "w")
        page = answer.result().text
    assert (">enqueued<" in page, "unknown queue" in page, "cancelled" in page) == (
        True,
        True,
        False,
    )


def test_pauses_resumes_and_limits_a_queue(db, worker, dashboard):
    page = dashboard.get("/queues")
    paused = submit(dashboard, page, "Pause jobs")
    assert queue(db).is_paused
    submit(dashboard, paused, "Resume jobs")
    assert "Nothing was done" in banner(submit(dashboard, page, "Pause jobs"))
    assert not queue(db).is_paused

    form = dashboard.get("/queue?name=jobs")
    for typed, cause in (({"rate_limit": "7"}, "go together"), ({"rate_limit": "7x"}, "7x")):
        refused = submit(dashboard, form, "Change limits", **typed)
        assert (refused.status_code, cause in refused.text) == (400, True)
        assert f'name="rate_limit" value="{typed["rate_limit"]}"' in refused.text
    submit(dashboard, refused, "Change limits", rate_limit=" 7", rate_period="90.5", concurrency="")
    submit(dashboard, dashboard.get("/queue?name=jobs"), "Change limits", worker_concurrency="3")
    assert "Nothing was done" in banner(submit(dashboard, form, "Change limits", concurrency="9"))
    row = queue(db)
    assert (row.concurrency, row.worker_concurrency, row.rate_limit) == (None, 3, 7)
    assert row.rate_period == timedelta(seconds=90.5)


def test_says_that_a_restart_will_undo_a_change_of_limits(db, dashboard):
    call(db, "register_queue", "jobs", concurrency=1, application="shop", declared=True)
    page = submit(dashboard, dashboard.get("/queue?name=jobs"), "Change limits", concurrency="2")
    assert "launch" in banner(page)


def test_pauses_resumes_and_triggers_a_schedule_once_for_two_clicks(db, worker, dashboard):
    call(db, "create_schedule", "nightly", "job", "0 2 * * *", application="shop")
    page = submit(dashboard, dashboard.get("/schedules"), "Pause nightly")
    assert rows(db, "select status from dbos.schedules") == [("PAUSED",)]
    page = submit(dashboard, page, "Resume nightly")
    assert rows(db, "select status from dbos.schedules") == [("ACTIVE",)]

    first, second = (submit(dashboard, page, "Trigger nightly") for _ in range(2))
    [run] = call(db, "list_workflows")
    assert first.url.params["id"] == run.workflow_id
    assert "Nothing was done" in banner(second)


def strand(db):
    call(db, "register_queue", "jobs", application="shop")
    old = Worker(db, "old", version="v1", lease="1 hour")
    old.finish(old.take("done"), output="1")
    old.take("handed over")
    call(db, "retire_worker", "old")
    engine.enqueue(db, "enqueued", version="v1")
    engine.enqueue(db, "delayed", version="v1", delay="1 day")
    return Worker(db, "new", version="v2", lease="1 hour")


def test_moves_no_more_stranded_workflows_than_it_showed(db, dashboard):
    worker = strand(db)
    page = dashboard.get("/workers")
    assert "Move 3 to another version" in page.text
    engine.enqueue(db, "later", version="v1")

    moved = submit(dashboard, page, "Move workflows", to="v2")
    assert banner(moved) == "Moved 3 from version v1 to v2. 1 remain."
    submit(dashboard, moved, "Move workflows", to="v2")
    assert sorted(engine.ids(worker.claim())) == ["enqueued", "handed over", "later"]
    assert engine.ids(call(db, "list_workflows", version="v1")) == ["done"]


def test_moves_workflows_from_python_and_the_command_line(db, database_url, spawn):
    worker = strand(db)
    Worker(db, "stranger", application="other", version="theirs")
    with dbos.Client(database_url) as client:
        with pytest.raises(dbos.InvalidArgument, match="never been launched"):
            client.move_workflows("v1", "V2")
        assert client.move_workflows("v1", "theirs") == 0
        assert client.move_workflows("v1", "v2", max_rows=1) == 1
        command = spawn(
            *DBOS_PG, "workflow", "move", "v1", "v2", "--json", "--database-url", database_url
        )
        assert command.wait(60) == 0
        assert json.loads(command.output)["workflows"] == 2

        assert len(worker.claim()) == 2
        assert client.move_workflows("v2", "v1") == 1


class Upstream(AuthenticationBackend):
    async def authenticate(self, connection):
        return AuthCredentials(), SimpleUser("site user")


def test_actions_are_audited_under_the_signed_in_name(db, database_url, enqueue):
    mounted = Starlette(
        routes=[Mount("/", create_app(database_url, authenticated_upstream=True))],
        middleware=[Middleware(AuthenticationMiddleware, backend=Upstream())],
    )
    clients = {
        "<é>": open_dashboard(database_url, token=TOKEN),
        "proxy user": open_dashboard(database_url, user_header="X-User"),
        "site user": in_process(mounted),
    }
    for name, client in clients.items():
        enqueue(name)
        client.post(
            "/cancel", data={"id": name}, auth=("<é>", TOKEN), headers={"X-User": "proxy user"}
        )
        assert [entry.actor for entry in call(db, "list_audit_log", name)] == [name]
    assert "&lt;é&gt; <span" in clients["site user"].get("/audit?subject=<é>").text


def test_pages_through_the_audit_log(db, dashboard):
    ids = [engine.enqueue(db, f"w{number}") for number in range(60)]
    call(db, "cancel_workflows", ids)
    first = dashboard.get("/audit")
    assert sorted(listed_ids(first) + listed_ids(next_page(dashboard, first))) == sorted(ids)


def test_a_long_banner_still_shows_and_a_refresh_does_not_use_it_up(db, dashboard):
    name = "\U0001f4b3" * 128
    call(db, "register_queue", name)
    sent = dashboard.post("/pause-queue", data={"name": name}, follow_redirects=False)
    assert len(sent.headers["set-cookie"]) < 4096
    assert banner(dashboard.get("/queues", headers={"X-Refresh": "1"})) is None
    assert name in banner(dashboard.get("/queues"))
    assert banner(dashboard.get("/queues")) is None


def test_a_queues_hint_holds_after_the_oldest_has_left_the_line(db, dashboard, worker):
    call(db, "update_queue", "jobs", concurrency=1)
    for each in ("a", "b", "c"):
        engine.enqueue(db, each)
    worker.claim()
    set_clock_offset(db, timedelta(hours=9))
    page = dashboard.get("/")
    [(_, oldest, _)] = problems(db)
    call(db, "cancel_workflow", oldest)

    assert banner(submit(dashboard, page, "Raise the limit")) == "Done: raise the limit."
    assert "no longer holds" in banner(submit(dashboard, page, "Raise the limit"))
    assert queue(db).concurrency == 2

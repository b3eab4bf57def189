import pytest

import dbos_pg as dbos
from dbos_pg.cli import filters, managing, output
from tests.sql.engine import Worker, call
from tests.sql.test_suspension import suspend
from tests.support import wait_until

NASTY = "[red]x[/]\x1b[2J\x9b\u202e\nend"


@pytest.fixture
def shop(app):
    @dbos.step
    def charge(card: str) -> str:
        if card != "good":
            raise ValueError(card)
        return "receipt " * 20

    @app.workflow
    def pay(card: str) -> int:
        return len(charge(card))

    @app.workflow
    def approval() -> dict:
        return dbos.recv("answer", timeout=None)

    app.launch()


def test_a_workflow_goes_from_enqueue_to_result(run, shop):
    workflow_id = run("workflow enqueue pay -", stdin='{"card": "good"}').out.strip()

    assert run("workflow result --wait", workflow_id)[:2] == (0, "160\n")
    assert run("workflow show --json", workflow_id).json["output"] == 160
    [_, step] = run("workflow steps", workflow_id).out.splitlines()
    assert (step.split()[:2], len(step)) == (["0", "charge"], 80)
    [_, listed] = run("workflow list").out.splitlines()
    assert listed.split()[:3] == [workflow_id, "pay", "SUCCESS"]


def test_result_tells_unfinished_from_ended(run, shop):
    run("workflow enqueue approval --id a")
    assert run("workflow result a --timeout 10ms")[:2] == (3, "")
    wait_until(lambda: run("workflow list --ids --status running").out == "a\n")

    run("""workflow send a '{"ok": true}' --topic answer""")
    assert run("workflow result a --wait")[:2] == (0, '{"ok": true}\n')


def test_a_failure_is_shown_and_can_be_run_again(run, shop):
    run("""workflow enqueue pay '["declined"]' --id p""")
    failed = run("workflow result p --wait")
    assert (failed.status, failed.out) == (1, "")
    assert "ValueError: declined" in failed.err
    assert "Traceback" in run("workflow show p").out
    assert run("workflow list --ids --status failed").out == "p\n"

    for command, outcome in [("retry p", "retried"), ("rewind p --from-step 0", "rewound")]:
        assert run(f"workflow {command} --json").json[0]["outcome"] == outcome
        run("workflow result p --wait")
    assert run("workflow fork p --new-id q --from-step 1").status == 0
    [fork] = run("workflow fork q --json").json
    assert run("workflow show --json", fork["fork_id"]).json["forked_from"] == "q"


def test_users_text_stays_text(run, shop):
    run("workflow enqueue pay", f'["{output.printable(NASTY)}"]', "--id", NASTY)

    for command in ["result --wait", "show", "steps", "cancel", "list --id-prefix"]:
        ran = run(f"workflow {command}", NASTY)
        assert "[red]x[/]\\u001b[2J" in ran.out + ran.err
        assert not set("\x1b\x9b\u202e") & set(ran.out + ran.err)
    assert run("workflow list --json").json[0]["workflow_id"] == NASTY


def test_list_filters_and_pages(run, monkeypatch):
    monkeypatch.setattr(filters, "PAGE_SIZE", 2)
    vip = ["--attributes", '{"vip": true}']
    for name in "abcd":
        run("workflow enqueue pay --application shop --id", name)
    run("queue register later --application shop")
    delayed = run("workflow enqueue pay --queue later --id e --delay 1h", *vip)
    assert delayed.status == 0, delayed.err

    def ids(options):
        return "".join(run(f"workflow list --ids {options}").out.split())

    assert "--after c" in run("workflow list --limit 3").err
    assert run("workflow list --limit 5").err == ""
    assert ids("--limit 3") + ids("--after c") == ids("--all --limit 1") == "edcba"
    assert ids("--oldest-first --after c") == "de"
    assert ids("--queue '(default)'") == "dcba"
    assert ids("--status Delayed --status error") == ids("""--attributes '{"vip":true}'""") == "e"
    assert (ids("--since '1h ago'"), ids("--until yesterday")) == ("edcba", "")


def test_bulk_changes_report_progress_and_each_outcome(run, monkeypatch):
    monkeypatch.setattr(managing, "BATCH_SIZE", 2)
    monkeypatch.setattr(output, "SECONDS_BETWEEN_PROGRESS_LINES", 0)
    for name in "abc":
        run("workflow enqueue pay --application shop --id", name)

    ran = run("workflow cancel - --json", stdin="a\r\n\nb\nb\ngone\nc")
    assert ran.status == 1
    assert [row["outcome"] for row in ran.json] == [*["cancelled"] * 2, "not_found", "cancelled"]
    assert "2 of 4" in ran.err
    assert run("workflow resume a b").status == 0
    assert run("workflow retry a").status == 1
    assert run("workflow delete -", stdin=run("workflow list --ids").out).status == 0
    assert run("workflow delete - --json")[:2] == (0, "[]\n")


def test_a_call_that_changes_nothing_does_not_look_done(run, db):
    call(db, "register_queue", "jobs", application="shop")
    worker = Worker(db, "worker")
    worker.fail(held := worker.take(NASTY), retry_in_ms=600_000)
    suspend(db, held, {"kind": "retry", "wake_in_ms": 600_000})

    ran = run("workflow resume --only-stopped", NASTY)
    assert (ran.status, ran.out.split()[-1]) == (1, "not_stopped")
    ran = run("workflow resume", NASTY)
    assert (ran.status, ran.out.split()[-1]) == (0, "unchanged")
    assert "workflow retry-now" in ran.err
    assert "\x1b" not in ran.err
    assert run("workflow resume --json", NASTY).json[0]["outcome"] == "resumed"
    assert [run("workflow retry-now", NASTY).status for _ in range(2)] == [0, 1]

    assert "forked" in run("workflow fork --new-id f", NASTY).out
    assert "unchanged" in run("workflow fork --new-id f --version 2", NASTY).out

    run("""workflow send f '"yes"' --idempotency-key k""")
    assert [run("workflow discard-message f k").status for _ in range(2)] == [0, 1]
    assert run("workflow messages f").out.splitlines()[1].split()[:2] == ["k::f", "discarded"]


def test_mistakes_are_named(run, empty_database_url):
    for line, status, cause in [
        ("workflow show gone", 1, "does not exist"),
        ("workflow explain gone", 1, "does not exist"),
        ("workflow send gone 1", 1, "gone"),
        ("workflow send gone yes", 2, "not JSON"),
        ("workflow list --status done", 1, "status"),
        ("workflow list --since soon", 2, "not a time"),
        ("workflow enqueue pay --delay 3x", 2, "not a duration"),
        ("schedule create daily report 0 9 * * *", 1, "quotes"),
        ("workflow show \udcff", 1, "UTF-8"),
        ("workflow list postgresql://me:hunter2@/shop", 1, "--database-url"),
        (f"status --database-url '{empty_database_url}'", 1, "dbos-pg migrate"),
    ]:
        ran = run(line)
        assert (ran.status, ran.out) == (status, ""), line
        assert cause in ran.err
        assert "hunter2" not in ran.err

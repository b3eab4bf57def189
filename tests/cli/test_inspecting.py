from datetime import UTC, date, datetime, time, timedelta

import pytest
from typer import BadParameter

from dbos_pg.cli.parsing import parse_time
from tests.inspect.scenes import stage
from tests.management.test_sql_management import start_child
from tests.sql.engine import Worker, contents, enqueue, stored
from tests.support.clock import set_clock_offset
from tests.ui.helpers import open_dashboard


def test_steps_shows_waits_back_offs_and_what_was_forgotten(run, db):
    stage(db)
    waiting = run("workflow steps waiting").out
    assert "DBOS.sleep" not in waiting
    assert "waits up to 1 day for a message on topic '<approval>', until 2" in waiting
    assert [row["name"] for row in run("workflow steps waiting --json").json] == ["DBOS.sleep"]
    assert "failed 3 times; next attempt in " in run("workflow steps flaky").out

    assert "refund" in run("workflow retry refunded").err
    _, forgotten = run("workflow steps refunded").out.split("Forgotten by a retry")
    assert "refund" in forgotten
    assert len(run("workflow steps refunded --json --all").json["forgotten"]) == 3

    run("workflow send waiting 1 --topic other")
    set_clock_offset(db, timedelta(minutes=61))
    status = run("status")
    assert (status.status, "unread_messages: waiting" in status.out) == (0, True)


def test_filters_repeat_and_select_for_the_commands_that_change_workflows(run, db):
    stage(db)

    def ids(options):
        return sorted(run(f"workflow list --ids {options}").out.split())

    assert ids("--name job --name other") == ["flaky", "refunded", "waiting"]
    assert ids("--partition-key flaky --partition-key waiting") == ["flaky", "waiting"]
    assert ids("""--attributes '{"id":"flaky"}' --attributes '{"id":1}'""") == ["flaky"]
    assert len(ids("--since 'yesterday 9:00' --since tomorrow")) == 3

    fork = "workflow fork --error 'no courier' --failed-step '<ship>' --not-forked --json"
    [made] = run(fork).json
    assert run(fork)[:2] == (0, "[]\n")
    assert run("workflow show refunded --json").json["forks"] == [made["fork_id"]]
    assert ids("--forked-from refunded") == [made["fork_id"]]

    for line, cause in [
        ("delete", "either"),
        ("delete flaky --name job", "either"),
        ("delete --id-prefix ''", "empty"),
        ("retry --status error --partition-key acme", "--in-partition"),
    ]:
        ran = run(f"workflow {line}")
        assert (ran.status, cause in ran.err) == (2, True), line
    assert run("workflow cancel --in-partition flaky").status == 0
    assert [stored(db, each).status for each in ("flaky", "waiting")] == ["CANCELLED", "PENDING"]


def test_a_day_with_a_time():
    for text in [
        "yesterday 21:00",
        "Yesterday  at 9pm",
        "9:00 PM yesterday",
        "yesterday, 21:00:00",
    ]:
        before, found, after = date.today(), parse_time(text), date.today()
        assert found.time() == time(21)
        assert found.date() + timedelta(days=1) in (before, after)
    assert parse_time("2026-01-31 12am utc") == datetime(2026, 1, 31, tzinfo=UTC)
    friday = parse_time("last fri noon")
    assert (friday.weekday(), friday.hour) == (4, 12)
    assert 1 <= (date.today() - friday.date()).days <= 8
    for text in ["yesterday 9", "yesterday 25:00", "13pm", "last week"]:
        with pytest.raises(BadParameter):
            parse_time(text)


def test_filters_change_no_more_than_was_meant(run, db):
    stage(db)
    start_child(db, Worker(db, "other").take("parent"), 0)
    before = contents(db)

    for line, cause in [
        ("delete --until 1M", "minutes"),
        ("delete --attributes {}", "empty"),
        ("""delete --attributes '{"id":"flaky"}' --attributes '{"vip":true}'""", "one object"),
        ("fork --id-prefix parent", "child"),
    ]:
        ran = run(f"workflow {line}")
        assert (ran.status, cause in ran.err, contents(db)) == (2, True, before), line

    run("workflow cancel waiting")
    done = run("workflow resume --in-partition flaky --in-partition waiting --json").json
    assert {row["workflow_id"]: row["outcome"] for row in done} == {
        "flaky": "not_stopped",
        "waiting": "resumed",
    }

    enqueue(db, "-")
    assert run("workflow cancel --id-prefix -", stdin="flaky").status == 0
    assert [stored(db, each).status for each in ("-", "flaky")] == ["CANCELLED", "PENDING"]


def test_what_has_no_effect_is_told_whatever_the_database_lets_through(run, db, database_url):
    stage(db)
    db.execute(f"alter database {db.info.dbname} set client_min_messages = error")

    ran = run("workflow resume waiting")
    assert (ran.out.split()[-1], ran.err.count("warning: ")) == ("unchanged", 1)
    assert "not reversed" in open_dashboard(database_url).post("/retry?id=refunded").text

    ran = run("workflow enqueue job --queue jobs --id waiting --dry-run --json")
    assert ran.json == {"workflow_id": "waiting", "is_new": False}
    assert "Would have enqueued" not in ran.err

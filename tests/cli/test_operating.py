from datetime import UTC, datetime, timedelta
from importlib import metadata

import pytest
from typer import BadParameter

from dbos_pg.cli.parsing import parse_duration, parse_time


def test_a_queue_from_register_to_delete(run):
    run("queue register mail --concurrency 5 --rate-limit 100/min")
    assert "5 at once, 100/1m" in run("queue list").out

    run("queue update mail --concurrency none --partition-rate-limit '2 per 30s'")
    run("queue pause mail")
    [queue] = run("queue list --json").json
    assert (queue["concurrency"], queue["rate_limit"], queue["is_paused"]) == (None, 100, True)
    assert (queue["partition_rate_limit"], queue["partition_rate_period"]) == (2, 30)

    run("queue resume mail")
    assert "paused" not in run("queue list").out
    assert run("queue update mail").status == 2
    run("workflow enqueue greet --application shop --queue mail --partition-key k")
    assert run("queue delete mail").status == 1
    assert run("queue delete mail --force").status == 0
    assert "mail (unknown)" in run("queue list").out


def test_a_schedule_from_create_to_delete(run):
    run("queue register mail")
    create = "schedule create daily report '0 9 * * *' --application shop --queue mail --context"
    run(create, '{"a": 1}')
    updated = run("schedule update daily --timezone Europe/Paris --queue '' --backfill")
    assert updated.status == 0, updated.err
    run("schedule backfill daily --since '3 days ago'")
    run("schedule pause daily")

    [row] = run("schedule list --json").json
    assert (row["timezone"], row["queue_name"], row["status"]) == ("Europe/Paris", None, "PAUSED")
    assert (row["context"], row["automatic_backfill"]) == ({"a": 1}, True)
    assert row["is_backfilling"]

    run("schedule resume daily")
    assert "ACTIVE" in run("schedule list").out
    assert run("schedule trigger daily").out == run("workflow list --ids --schedule daily").out
    run("schedule update daily --overlap SKIP")
    assert "daily has overlap skip" in run("schedule list").out
    assert "is unfinished" in run("schedule trigger daily").err
    assert "overlap must be one of" in run(create, "1", "--replace", "--overlap", "never").err
    assert [run("schedule delete daily").status for _ in range(2)] == [0, 1]


def test_what_had_no_effect_does_not_look_done(run, db):
    db.execute(f"alter database {db.info.dbname} set client_min_messages = error")
    enqueue = "workflow enqueue pay --application shop --id w --json"
    new, same, other = (run(enqueue, arguments) for arguments in ("[1]", "[ 1 ]", "[2]"))
    assert [ran.json["is_new"] for ran in (new, same, other)] == [True, False, False]
    assert ["exists already" in ran.err for ran in (new, same, other)] == [False, True, True]
    assert ["different input" in ran.err for ran in (same, other)] == [False, True]

    send = "workflow send w 1 --idempotency-key"
    assert run(send, "a").err == "Sent to w.\n"
    run("workflow cancel w")
    for key, reason in [("a", "already sent"), ("b", "has ended (CANCELLED)")]:
        ran = run(send, key)
        assert (ran.status, reason in ran.err, "Sent" in ran.err) == (0, True, False)


def test_a_capital_m_is_said_to_be_minutes(run):
    assert "minutes, not months" in run("workflow list --until '1M ago'").err
    assert "minutes, not months" in run("queue register mail --rate-limit 5/M").err
    assert "minutes, not months" in run("queue update mail --polling-interval 1M").err
    for clear in ("1m", "1H30M", "5MIN", "500MS", "2026-01-31T09:00Z"):
        assert "warning" not in run("workflow list --until", clear).err


def test_status_fails_while_there_is_a_problem(run, app):
    app.workflow(lambda: None, name="greet")
    app.launch()
    healthy = run("status --invariants")
    assert healthy.status == 0
    assert "shop-default" in healthy.out

    run("workflow enqueue nobody_serves_this --application shop --id stuck")
    ran = run("status --json")
    [problem] = ran.json["problems"]
    assert (ran.status, problem["subject"]) == (1, "stuck")
    assert f"{problem['problem']}: stuck" in run("status").out
    assert problem["problem"] in run("workflow explain stuck").out


def test_status_fails_on_a_violated_invariant(run, db):
    run("workflow enqueue greet --application shop --id w")
    db.execute("update dbos.workflow_status set status = 'BOGUS'")

    assert run("status").status == 0
    ran = run("status --invariants")
    assert (ran.status, "violated" in ran.out) == (1, True)


def test_version_and_short_help(run):
    assert run("--version")[:2] == (0, f"dbos-pg {metadata.version('dbos-pg')}\n")
    assert "Durable workflows" in run("-h").out
    assert "--status" in run("workflow list -h").out


def test_a_time_of_day_is_today_and_local():
    assert parse_time("9:30") == parse_time("today").replace(hour=9, minute=30)


@pytest.mark.parametrize("text", ["5400", "90m", "1.5h", "1h30m", " 1 Hour, 30 mins", "1:30:00"])
def test_durations(text):
    assert parse_duration(text) == timedelta(minutes=90)


@pytest.mark.parametrize("text", ["", "-5s", "1 month", "1h30", "nan", "9" * 30])
def test_what_is_no_duration(text):
    with pytest.raises(BadParameter):
        parse_duration(text)


@pytest.mark.parametrize(
    "text",
    ["2026-01-31T09:00:00Z", "2026-01-31 09:00 UTC", "2026-01-31 9:00Z", "2026-01-31 10:00+01"],
)
def test_times(text):
    assert parse_time(text) == datetime(2026, 1, 31, 9, tzinfo=UTC)

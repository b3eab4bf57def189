"""Calls that succeed, but may not do what their caller thinks, say so."""

import logging
from dataclasses import dataclass
from datetime import datetime, timedelta

import pytest

import dbos_pg as dbos
from dbos_pg.payloads.schemas import arguments_schema
from tests.sql.engine import Worker, call, enqueue, refused, rows
from tests.support import wait_until
from tests.support.clock import set_clock_offset


@pytest.fixture
def heard(db):
    """Gives what `db` has been told since the last look, each with its severity."""
    notices = []
    db.add_notice_handler(
        lambda notice: notices.append(f"{notice.severity_nonlocalized}: {notice.message_primary}")
    )

    def heard():
        text = "\n".join(notices)
        notices.clear()
        return text

    return heard


@pytest.fixture
def logged(caplog):
    """Gives the warnings that have been logged since the last look."""

    def logged():
        text = "\n".join(each.message for each in caplog.records if each.levelname == "WARNING")
        caplog.clear()
        return text

    return logged


def test_retention_says_how_long_and_how_many(db, worker, heard):
    worker.finish(worker.take("a"), output="1")
    worker.finish(worker.take("b"), error="{}")
    enqueue(db, "unfinished")
    set_clock_offset(db, timedelta(days=2))

    for keep, words in [("30", "30 seconds"), ("1M", "1 minute"), ("25:30", "1 day 1 hour 30 min")]:
        call(db, "set_retention", None)
        call(db, "set_retention", keep)
        assert f"WARNING: retention is now {words}" in (warning := heard())
        assert "up to 2 finished workflows" in warning
    # A program may set its rule at each launch.
    call(db, "set_retention", "25:30")
    call(db, "set_retention", "30 days", "shop")
    call(db, "set_retention", "1 hour")
    assert "1 hour for every application that has no rule of its own: 0 " in heard()

    call(db, "set_retention", None, "shop")
    assert "now 1 hour for application 'shop': up to 2 " in heard()
    call(db, "keep_house", "shop")
    assert heard().startswith("INFO: retention of 1 hour deleted 2 workflows (1 ERROR, 1 SUCCESS)")


def test_a_worker_logs_what_retention_deletes(app, caplog):
    caplog.set_level(logging.INFO, "dbos_pg")
    job = app.workflow(lambda: 1, name="job")
    app.launch()
    job()
    app.set_retention(0)
    assert "retention is now 0 seconds for application 'shop'" in caplog.text
    wait_until(lambda: "deleted 1 workflow (1 SUCCESS)" in caplog.text)


def test_a_change_that_a_launch_will_undo_is_told_at_both(db, app, heard, logged):
    app.workflow(lambda at, context: None, name="report")
    app.queue("mail", concurrency=10)
    app.schedule("daily", "report", "0 9 * * *", context={"password": "hunter2"})
    with app:
        call(db, "update_queue", "mail", concurrency=2, rate_limit=5, rate_period="1 min")
        assert "next launch changes concurrency from 2 to 10, rate_limit from 5 to none" in heard()
        call(db, "update_schedule", "daily", "0 8 * * *", context="1")
        assert "launch changes context, cron from '0 8 * * *' to '0 9 * * *'" in heard()
        assert logged() == ""
    with app:
        undone = logged()
        assert "queue 'mail' changed concurrency from 2 to 10" in undone
        assert "schedule 'daily' changed context, cron from '0 8 * * *' to '0 9 * * *'" in undone
        assert "hunter2" not in undone

        # The code's own changes undo nobody's, and neither do those that it agrees with.
        call(db, "update_queue", "mail", concurrency=10)
        call(db, "pause_queue", "mail")
        app.queue("mail", concurrency=20)
        app.schedule("daily", "report", "@daily")
        assert heard() == logged() == ""

        app.register_queue("mail")
        assert "concurrency from none to 20" in logged()
    for kind, name in [("queue", "mail"), ("schedule", "daily")]:
        call(db, f"delete_{kind}", name)
        assert "creates it again" in heard()


def test_a_change_that_will_last_is_not_warned_of(db, heard):
    def declare(name, **options):
        call(db, "register_queue", name, 10, application="shop", declared=True, **options)

    Worker(db, "old", version="v1")
    declare("dropped", version="v1")
    declare("kept", version="v1")
    Worker(db, "new", version="v2")
    declare("kept", version="v2", on_conflict="never")
    call(db, "register_queue", "by hand", 10, application="shop")
    for name in ("dropped", "kept", "by hand"):
        call(db, "update_queue", name, concurrency=2)
    declare("kept", version="v1")
    assert heard() == ""
    assert rows(db, "select distinct concurrency from dbos.queues") == [(2,)]


def test_a_message_that_will_not_be_read_is_warned_of(db, worker, heard):
    run = worker.take("w")
    call(db, "send_message", "w", '{"a": 1, "b": 2}', message_id="k")
    assert heard() == ""
    worker.finish(run, output="1")

    call(db, "send_message", "w", '{"b": 2, "a": 1}', message_id="k")
    assert heard().startswith("NOTICE: workflow 'w' was already sent a message with this key")
    for message, topic in [("2", None), ('{"a": 1, "b": 2}', "other")]:
        call(db, "send_message", "w", message, topic, "k")
        assert heard().startswith("WARNING: workflow 'w' was already sent a different message")
    call(db, "send_message", "w", "3")
    assert heard().startswith("WARNING: workflow 'w' has ended (SUCCESS)")
    assert len(rows(db, "select from dbos.notifications")) == 2


def test_every_python_sender_hears_of_an_ended_workflow(app, connect, logged):
    def send(**options):
        app.send("over", 1, **options)

    senders = [
        send,
        lambda: send(connection=connect()),
        app.workflow(send, name="body"),
        app.workflow(lambda: dbos.run_step("send", send), name="step"),
        dbos.transaction(lambda connection: send(connection=connection)),
    ]
    over = app.workflow(lambda: None, name="over")
    app.launch()
    over.options(workflow_id="over")()
    for sender in senders:
        sender()
        assert logged().count("'over' has ended") == 1


def test_an_id_that_exists_is_told_and_so_is_other_input(db, worker, heard):
    enqueue(db, "w", args='{"a": 1, "b": 2}', deduplication_id="d")
    assert heard() == ""
    assert enqueue(db, "w", args='{"b": 2, "a": 1}') == "w"
    assert heard().startswith("NOTICE: workflow 'w' exists already (ENQUEUED)")
    assert enqueue(db, "w", args='{"a": 1, "b": 3}') == "w"
    assert heard().startswith("WARNING: workflow 'w' exists already (ENQUEUED) with different")
    assert enqueue(db, deduplication_id="d", duplication_policy="return_existing") == "w"
    assert heard().startswith("NOTICE: workflow 'w' holds")

    # As another SDK may have stored it.
    db.execute("""update dbos.workflow_input set inputs = '{"namedArgs": {"a": 1}}'""")
    enqueue(db, "w", args='{"a": 1}')
    assert heard().startswith("NOTICE")
    # The same input need not encrypt to the same text.
    db.execute("update dbos.workflow_status set serialization = 'encrypted'")
    enqueue(db, "w", args='{"a": 2}')
    assert heard().startswith("NOTICE")


def test_python_warns_only_of_other_input(app, logged):
    pay = app.workflow(lambda cents: cents, name="pay").options(workflow_id="p")
    app.launch()
    assert (pay(100), pay(100), logged()) == (100, 100, "")
    assert pay(200) == 100
    assert "different input" in logged()


@dataclass
class Audience:
    to: str


def test_a_schedule_whose_runs_cannot_fit_is_warned_of(db, heard):
    def order(order_id: int, note: str | None): ...
    def typed(at: datetime, context: Audience): ...
    def optional(at: datetime, context: list[str] | Audience | None, more: int = 1): ...
    def defaulted(at: str, context: int = None): ...  # noqa: RUF013
    def positional(at: datetime, context: dict, /): ...

    for number, (function, context, problem) in enumerate([
        (lambda: 0, None, "takes 0"),
        (lambda at: 0, None, "takes 1"),
        (lambda at, /: 0, None, "takes 1"),
        (lambda at, context, more: 0, None, "needs 3"),
        (order, None, "first parameter"),
        (typed, None, "no context"),
        (typed, {"too": "ops"}, "context does not fit"),
        (optional, "7", "context does not fit"),
        (positional, "[]", "context does not fit"),
        (typed, {"to": "ops"}, None),
        (optional, None, None),
        (optional, '["ops"]', None),
        (defaulted, None, None),
        (defaulted, '"7"', None),
        (lambda *arguments: 0, None, None),
        (lambda *arguments, **named: 0, None, None),
    ]):  # fmt: skip
        name = f"job{number}"
        Worker(db, name, workflows=[{"name": name, "arguments_schema": arguments_schema(function)}])
        call(db, "create_schedule", name, name, "@daily", context=context)
        warning = heard()
        assert problem in warning if problem else warning == "", name

    db.execute("set dbos.strict = on")
    with refused(db, "context does not fit"):
        call(db, "update_schedule", "job9", context="[]")


def test_a_strict_app_refuses_such_a_schedule(db, make_app):
    @dbos.workflow
    def report(at: datetime, context: Audience): ...

    app = make_app(strict=True)
    app.register(report)
    app.schedule("daily", report, "@daily")
    with pytest.raises(dbos.InvalidArgument, match="no context"):
        app.launch()

    app.schedule("daily", report, "@daily", context=Audience("ops"))
    app.launch()
    with pytest.raises(dbos.InvalidArgument, match="no context"):
        app.create_schedule("other", "report", "@daily")
    with pytest.raises(dbos.InvalidArgument, match="does not fit"):
        app.update_schedule("daily", context={})
    assert [each.context for each in app.list_schedules()] == [{"to": "ops"}]

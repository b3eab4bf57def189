"""Ids, names and keys work up to their limits, together too, and are refused by name past them."""

from datetime import UTC, datetime, timedelta

import pytest

import dbos_pg as dbos
from tests.limits.texts import AWKWARD, noise, wide_noise
from tests.sql.engine import Worker, call, enqueue, item, refused, rows, stored
from tests.support import wait_until

CRON = "0 0 1 1 *"


def awkward(size, seed):
    return f"{AWKWARD}{seed}"


def longest_and_awkward(size, seed):
    return AWKWARD + noise(size - len(AWKWARD.encode()), seed)


def too_long(limit):
    return [noise(limit + 1), noise(9000)]


@pytest.mark.parametrize("text", [awkward, noise, longest_and_awkward])
def test_every_text_at_once_works_end_to_end(make_app, db, text):
    id, name, queue, key = text(1024, "id"), text(512, "name"), text(512, "q"), text(512, "key")
    app = make_app(text(512, "app"), version=text(512, "v"), executor_id=text(512, "executor"))
    app.queue(queue, partition_concurrency=1, partition_rate_limit=dbos.RateLimit(99, 1))
    plain = app.queue(text(512, "plain"))
    payload = {AWKWARD + "\0": noise(9000) + "\0"}
    attributes = {AWKWARD: noise(9000), noise(9000): [AWKWARD]}

    @app.workflow(name=text(512, "child"))
    def echo(*values):
        return values[-1]

    @app.workflow(name=name, class_name=text(255, "class"), config_name=text(255, "config"))
    def relay():
        assert dbos.patch(key)
        dbos.set_event(key, dbos.run_step(key, lambda: payload))
        dbos.write_stream(key, dbos.recv(key))
        return echo(payload)

    with app:
        options = {"queue": queue, "partition_key": key}
        handle = relay.options(workflow_id=id, attributes=attributes, **options).start()
        assert app.get_event(id, key) == payload
        app.send(id, payload, key, idempotency_key=key)
        assert handle.result(30) == payload
        assert [entry.value for entry in app.read_stream(id, key)] == [payload]
        [listed] = app.list_workflows(id_prefix=id, name=name, queue=queue, attributes=attributes)
        assert (listed.workflow_id, listed.attributes) == (id, attributes)

        app.schedule(key, echo, CRON, context=payload, **options)
        new_year = datetime(2020, 1, 1, tzinfo=UTC)
        app.backfill_schedule(key, new_year - timedelta(1), new_year + timedelta(1))
        [tick] = wait_until(lambda: app.list_workflows(schedule_name=key))
        for other in [
            app.retrieve_workflow(tick.workflow_id),
            app.retrieve_workflow(app.trigger_schedule(key)),
            app.retrieve_workflow(app.fork_workflow(id, 99, new_workflow_id=text(1024, "fork"))),
            echo.options(queue=plain, deduplication_id=id).start(payload),
            echo.debounce(key, 0).start(payload),
        ]:
            assert other.result(30) == payload
    assert rows(db, "select * from dbos.check_invariants()") == []


def test_python_refuses_each_bad_text_by_name(app, db):
    def enqueuing(option):
        return lambda text: app.enqueue("job", **{"queue": "jobs", option: text})

    calls = [
        ("workflow_id", 1024, enqueuing("workflow_id")),
        ("deduplication_id", 1024, enqueuing("deduplication_id")),
        *((name, 255, enqueuing(name)) for name in ("class_name", "config_name")),
        *((name, 512, enqueuing(name)) for name in ("queue", "partition_key", "version")),
        ("application", 512, enqueuing("application")),
        ("workflow_name", 512, lambda text: app.enqueue(text, queue="jobs")),
        ("key", 512, lambda text: app.debounce_workflow("job", text, 1, queue="jobs")),
        ("_id", 1024, lambda text: app.send(text, 1)),
        ("topic", 512, lambda text: app.send("w", 1, text)),
        ("idempotency_key", 512, lambda text: app.send("w", 1, idempotency_key=text)),
        ("workflow_id", 1024, lambda text: app.get_event(text, "k", 0)),
        ("key", 512, lambda text: app.get_event("w", text, 0)),
        ("key", 512, lambda text: list(app.read_stream("w", text))),
        ("new_workflow_id", 1024, lambda text: app.fork_workflow("w", new_workflow_id=text)),
        ("queue", 512, lambda text: app.resume_workflow("w", queue=text)),
        ("partition_key", 512, lambda text: app.resume_workflow("w", partition_key=text)),
        ("version", 512, lambda text: app.set_workflow_version("w", text)),
        ("name", 512, app.register_queue),
        ("name", 512, lambda text: app.create_schedule(text, "job", CRON)),
        ("queue", 512, lambda text: app.create_schedule("s", "job", CRON, queue=text)),
        ("name", 512, lambda text: dbos.run_step(text, int)),
    ]
    with app:
        enqueue(db, "w")
        for naming, limit, attempt in calls:
            for text in [*too_long(limit), "a\0b", "a\ud800"]:
                with pytest.raises(dbos.InvalidArgument, match=f"{naming}.* (is {limit}|NUL)"):
                    attempt(text)
        with pytest.raises(dbos.InvalidArgument, match=r"attributes.*NUL"):
            app.enqueue("job", attributes={"a": "\0"})
    assert rows(db, "select workflow_id from dbos.workflows") == [("w",)]


def test_a_workflow_can_catch_the_refusal_of_a_bad_text(app):
    attempts = [
        lambda text: dbos.set_event(text, 1),
        lambda text: dbos.write_stream(text, 1),
        lambda text: dbos.recv(text, timeout=0),
        lambda text: dbos.send(dbos.workflow_id(), 1, text),
        lambda text: dbos.get_event("w", text, timeout=0),
        lambda text: app.enqueue(text),
        dbos.close_stream,
        dbos.patch,
    ]

    @app.workflow
    def try_each(text):
        for attempt in attempts:
            with pytest.raises(dbos.InvalidArgument, match=r"(key|topic|name)\b.*(512|NUL)"):
                attempt(text)

    with app:
        for text in [*too_long(512), "a\0b"]:
            try_each.start(text).result(30)


def test_sql_takes_each_text_at_its_limit_and_no_longer(db):
    Worker(db, "worker")
    enqueue(db, "w")
    job = {"workflow_name": "job", "queue_name": "jobs"}
    names = dict.fromkeys(["workflow_name", "queue_name", "application"], 512)
    labels = {"class_name": 255, "config_name": 255}
    for function, valid, limits in [
        ("enqueue", job, {"workflow_id": 1024, "deduplication_id": 1024, "version": 512, **names}),
        ("debounce_workflow", job | {"key": "k", "period": "1 s"}, {"key": 512} | names | labels),
        ("send_message", {"destination_id": "w", "message": "1"}, {"topic": 512}),
        ("send_message", {"destination_id": "w", "message": "1"}, {"message_id": 512}),
        ("fork_workflow", {"workflow_id": "w"}, {"new_workflow_id": 1024, "partition_key": 512}),
        ("create_schedule", job | {"name": "s", "cron": CRON, "replace": True}, {"name": 512}),
        ("get_event", {"workflow_id": "w", "key": "k"}, {"workflow_id": 1024, "key": 512}),
        ("set_retention", {"keep": "1 day"}, {"application": 512}),
    ]:
        for argument, limit in limits.items():
            call(db, function, **valid | {argument: noise(limit, function + argument)})
            for text in too_long(limit):
                with refused(db, f"{argument} is {len(text)}"):
                    call(db, function, **valid | {argument: text})


def test_a_worker_in_sql_is_refused_a_step_name_that_no_index_could_hold(db):
    call(db, "register_queue", "jobs", application="shop")
    run = Worker(db, "worker").take("w")
    step = item(run, step_id=0, name=noise(9000), act="record", attempt=1)
    for function in ("checkpoint_steps", "perform_steps"):
        with refused(db, "name is 9000"):
            call(db, function, [step])
    with refused(db, "name is 9000"):
        call(db, "commit_step", step)


def test_four_names_too_long_for_one_index_row_are_refused_together(make_app):
    def serving(characters):
        app = make_app(noise(512), version="v1")
        labels = {"class_name": wide_noise(255), "config_name": wide_noise(characters, 1)}
        return app, app.workflow(lambda: 1, name=noise(512, 1), **labels)

    app, workflow = serving(139)
    with app:
        assert workflow() == 1
    with pytest.raises(dbos.InvalidArgument, match="config_name and application together"):
        serving(255)[0].launch()


def test_an_application_too_long_for_its_default_version_is_told_so(make_app):
    make_app(noise(504)).launch()
    with pytest.raises(dbos.InvalidArgument, match='application with "-default"'):
        make_app(noise(505)).launch()


@pytest.mark.parametrize(
    "sends", [[("a::b", "c"), ("a", "b::c")], [("a:", "b"), ("a", ":b")]], ids=["::", ":"]
)
def test_keys_and_destinations_that_join_alike_are_different_messages(db, sends):
    for key, destination in sends * 2:
        enqueue(db, destination)
        call(db, "send_message", destination, "1", message_id=key)
    delivered = rows(db, "select destination_uuid from dbos.notifications order by arrival")
    assert delivered == [(destination,) for _, destination in sends]


def test_long_debounce_keys_stay_apart(db):
    def debounce(key):
        return call(db, "debounce_workflow", noise(512), key, "1 hour", queue_name="jobs")[0][0]

    first, second = noise(511) + "a", noise(511) + "b"
    assert debounce(first) == debounce(first) != debounce(second)


def test_results_too_many_to_name_in_a_notification_are_still_announced(db, connect):
    listener = connect()
    listener.execute("listen dbos_pg_results; select dbos.want_wakeups('dbos_pg_results')")
    cancelled = [enqueue(db, "\x01" * 1023 + last) for last in "ab"]
    call(db, "cancel_workflows", cancelled)
    assert [each.payload for each in listener.notifies(timeout=30, stop_after=1)] == [""]
    assert stored(db, cancelled[0]).status == "CANCELLED"

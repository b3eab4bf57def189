"""Management as a DBA does it, with the test playing the worker."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import psycopg
import pytest

from tests.sql.engine import (
    call,
    contents,
    enqueue,
    ids,
    insert,
    item,
    racing,
    refused,
    rows,
    stored,
    value,
    verdicts,
)
from tests.support import wait_until_blocked
from tests.support.clock import set_clock_offset
from tests.workflows.helpers import column

ERROR = json.dumps({"name": "ValueError", "message": "declined"})


def act(db, run, step_id, act, **fields):
    step = item(run, step_id=step_id, name=act, act=act, **fields)
    assert verdicts(db, "perform_steps", step) == ["done"]


def start_child(db, run, step_id, **options):
    request = {"workflow_name": "job", "queue_name": "jobs", "inputs": ["{}"], **options}
    assert verdicts(db, "start_children", item(run, step_id=step_id, request=request)) == ["done"]


def step_ids(db, workflow_id):
    return [step.step_id for step in call(db, "list_workflow_steps", workflow_id)]


def statuses(db):
    return dict(rows(db, "select workflow_id, status from dbos.workflows"))


def test_every_change_rolls_back_and_bad_ones_are_refused(db, worker):
    run = worker.take("failed")
    worker.checkpoint(run, error=ERROR)
    worker.finish(run, error=ERROR)
    enqueue(db, "later", delay="1 day")
    insert(db, "orphan", status="PENDING", executor_id="gone")
    before = contents(db)

    for change in [
        "cancel_workflow('later')",
        "resume_workflow('later')",
        "retry_workflow('failed')",
        "rewind_workflow('failed')",
        "fork_workflow('failed', 1)",
        "delete_workflow('failed')",
        "set_workflow_delay('later', '1 hour')",
        "set_workflow_version('later', 'v2')",
        """update_workflow_attributes('later', '{"a": 1}')""",
        "recover_workflows('{gone}')",
        "set_retention('1 day')",
    ]:
        with db.transaction(force_rollback=True):
            db.execute(f"select dbos.{change}")
            assert contents(db) != before, change
        assert contents(db) == before, change

    for change, naming, sqlstate in [
        ("retry_workflow('later')", "not in ERROR", "22023"),
        ("rewind_workflow('later')", "has not finished", "22023"),
        ("rewind_workflow('failed', -1)", "start_step", "22023"),
        ("fork_workflow('failed', 0, 'later')", "another workflow", "DB001"),
        ("set_workflow_delay('failed', '1 hour')", "not DELAYED", "22023"),
        ("set_workflow_delay('later')", "delay or until", "22023"),
        ("update_workflow_attributes('later', '[]')", "JSON object", "22023"),
        ("set_retention('-1 day')", "negative", "22023"),
        ("cancel_workflows(null)", "workflow_ids", "22023"),
        ("list_workflows('finished')", "status", "22023"),
        ("list_workflows(after_id => 'later')", "go together", "22023"),
        ("delete_workflow('nobody', true)", "nobody", "DB002"),
        ("list_workflow_steps('nobody')", "nobody", "DB002"),
    ]:
        with refused(db, naming, sqlstate):
            db.execute(f"select dbos.{change}")

    for verb, outcomes in {
        "cancel": ["cancelled", "already_finished"],
        "resume": ["resumed", "already_finished"],
        "retry": ["not_failed", "retried"],
        "rewind": ["not_finished", "rewound"],
        "fork": ["forked", "forked"],
        "delete": ["deleted", "deleted"],
    }.items():
        with db.transaction(force_rollback=True):
            done = call(db, f"{verb}_workflows", ["later", "failed", "nobody", "later"])
        assert ids(done) == ["later", "failed", "nobody"]
        assert [row.outcome for row in done] == [*outcomes, "not_found"]


def test_amendments_take_effect(db, worker):
    enqueue(db, "later", delay="1 day", attributes={"a": 1, "b": 1})
    call(db, "update_workflow_attributes", "later", {"b": 2}, merge=True)
    assert stored(db, "later").attributes == {"a": 1, "b": 2}
    call(db, "update_workflow_attributes", "later", {"c": 3})
    assert stored(db, "later").attributes == {"c": 3}

    call(db, "set_workflow_delay", "later", until="2020-01-01")
    call(db, "keep_house", "shop")
    assert ids(worker.claim()) == ["later"]

    insert(db, "orphan", status="PENDING", executor_id="gone")
    executors = ["gone", stored(db, "later").executor_id]
    assert call(db, "recover_workflows", executors) == [("orphan",)]


def test_fork_rewind_resume_and_delete_keep_what_they_should(db, worker):
    run = worker.take("source", priority=5, partition_key="eu", attributes={"a": 1}, timeout="1 h")
    call(db, "send_message", "source", "1")
    act(db, run, 0, "set_event", key="stage", value='"early"')
    act(db, run, 1, "write_stream", key="log", value="1")
    act(db, run, 2, "set_event", key="stage", value='"late"')
    act(db, run, 3, "write_stream", key="log", value="2")
    act(db, run, 4, "close_stream", key="log")

    call(db, "cancel_workflow", "source")
    assert worker.write_everything(run) == {"fenced"}
    call(db, "resume_workflow", "source")
    resumed = stored(db, "source")
    assert (resumed.queue_name, resumed.queue_partition_key) == ("jobs", "eu")
    assert (resumed.recovery_attempts, resumed.workflow_deadline_epoch_ms) == (0, None)
    worker.finish(*worker.claim(), output="1")

    for _ in range(2):
        assert value(db, "fork_workflow", "source", 2, "fork") == "fork"
    fork = stored(db, "fork")
    assert (fork.queue_name, fork.queue_partition_key, fork.attributes) == ("jobs", "eu", {"a": 1})
    assert (fork.priority, fork.application_version, fork.workflow_timeout_ms) == (0, None, None)
    assert (fork.forked_from, stored(db, "source").was_forked_from) == ("source", True)

    call(db, "rewind_workflow", "source", 2)
    assert step_ids(db, "source") == step_ids(db, "fork") == [0, 1]
    assert column(db, "select value from dbos.workflow_events") == ['"early"'] * 2
    streams = rows(db, "select workflow_uuid, value from dbos.streams order by 1, 2")
    assert streams == [("fork", "1"), ("source", "1"), ("source", "2")]
    assert (
        rows(db, "select 1 from dbos.notifications union select 1 from dbos.workflow_output") == []
    )

    call(db, "delete_workflows", ["source", "fork"])
    call(db, "keep_house", "shop")
    left = [row for (row,) in contents(db) if "source" in row or "fork" in row]
    assert {row.partition("(")[0] for row in left} == {"audit_entries"}


def test_cascades_reach_descendants_but_not_a_joined_holder(db, worker):
    holder = worker.take("holder", deduplication_id="key")
    parent = worker.take("p")
    start_child(db, parent, 0)
    start_child(db, *worker.claim(), 0)
    start_child(db, parent, 1, deduplication_id="key", duplication_policy="return_existing")
    family = ["p", "p-0", "p-0-0"]

    with db.transaction(force_rollback=True):
        assert ids(call(db, "cancel_workflows", ["p"])) == ["p"]
        call(db, "cancel_workflow", "p", children=True)
        assert statuses(db) == dict.fromkeys(family, "CANCELLED") | {"holder": "PENDING"}

    worker.finish(holder, error=ERROR)
    act(db, parent, 2, "await", child_id="holder")
    worker.finish(parent, error=ERROR)
    call(db, "retry_workflow", "p")
    assert step_ids(db, "p") == [0, 1]
    assert ids(call(db, "delete_workflows", ["p"], children=True)) == family
    assert statuses(db) == {"holder": "ERROR"}


def test_overlapping_cancels_in_opposite_orders_never_deadlock(db, worker, connect):
    connections = [connect() for _ in range(4)]

    def finish(runs):
        for run in random.sample(runs, len(runs)):
            worker.finish(run, output="1")

    for turn in range(5):
        given = [enqueue(db, f"{turn}-{number}") for number in range(40)]
        sets = [given[:30], given[:9:-1], given[10:], given[29::-1]]
        with ThreadPoolExecutor(5) as pool:
            finishing = pool.submit(finish, worker.claim())
            cancels = [
                pool.submit(call, connection, "cancel_workflows", each, children=turn % 2 == 1)
                for connection, each in zip(connections, sets, strict=True)
            ]
        finishing.result()
        done = [row for cancel in cancels for row in cancel.result()]
        cancelled = [row.workflow_id for row in done if row.outcome == "cancelled"]
        ended = statuses(db)
        assert sorted(cancelled) == sorted(each for each in given if ended[each] != "SUCCESS")
        assert {ended[each] for each in given} <= {"SUCCESS", "CANCELLED"}


def test_a_child_born_during_a_cascade_keeps_the_lock_order(db, worker, other, connect):
    parent, rival, holder = worker.take("p"), connect(), connect()
    enqueue(db, "q")
    enqueue(db, "z")
    with ThreadPoolExecutor(2) as pool, holder.transaction():
        call(holder, "update_workflow_attributes", "q", {})
        with db.transaction():
            start_child(db, parent, 0)
            cascade = pool.submit(call, other, "cancel_workflows", ["p", "q", "z"], children=True)
            wait_until_blocked(db, other)
        wait_until_blocked(db, other)
        # It holds the new child, and queues for what the cascade is about to take.
        plain = pool.submit(call, rival, "cancel_workflows", ["z", "p-0", "q"])
        wait_until_blocked(db, rival)
    assert "p-0" in ids(cascade.result())
    plain.result()
    assert set(statuses(db).values()) == {"CANCELLED"}

    with db.transaction():
        call(db, "update_workflow_attributes", "p", {})
        other.execute("set lock_timeout = 10")
        with pytest.raises(psycopg.errors.LockNotAvailable):
            call(other, "cancel_workflow", "p", children=True)


def test_a_workflow_created_during_a_cancel_is_not_reported_cancelled(db, worker, other):
    enqueue(db, "old")
    with racing(db, other) as behind:
        call(db, "update_workflow_attributes", "old", {})
        cancel = behind(call, other, "cancel_workflows", ["old", "new"])
        enqueue(db, "new")
    assert cancel.result() == [("old", "cancelled"), ("new", "not_found")]


def test_retention_takes_only_old_workflows_that_nobody_needs(db, worker):
    parent = worker.take("parent")
    start_child(db, parent, 0)
    worker.finish(*worker.claim(), output="1")
    worker.finish(worker.take("joined"), output="1")
    act(db, parent, 1, "await", child_id="joined")
    worker.release(worker.take("parked"), "parked")
    insert(db, "foreign", status="SUCCESS", application_name="billing", completed_at=1)
    db.execute("""
        insert into dbos.workflow_status (workflow_uuid, status, application_name, completed_at)
        select generate_series(1, 1200), 'SUCCESS', 'shop', 1
    """)
    kept = {"parent", "parent-0", "joined", "parked", "foreign"}

    def after_a_sweep():
        call(db, "keep_house", "shop")
        return set(statuses(db))

    assert len(after_a_sweep() - kept) == 1200
    call(db, "set_retention", "1 minute")
    worker.finish(worker.take("recent"), output="1")
    assert len(after_a_sweep() - kept) == 201
    assert after_a_sweep() == kept | {"recent"}
    set_clock_offset(db, timedelta(minutes=2))
    assert after_a_sweep() == kept

    call(db, "cancel_workflow", "parent")
    set_clock_offset(db, timedelta(minutes=4))
    with db.transaction(force_rollback=True):
        call(db, "set_retention", None)
        assert after_a_sweep() == kept
    assert after_a_sweep() == {"parked", "foreign"}
    assert rows(db, "select * from dbos.steps") == []


def test_retention_keeps_a_family_for_as_long_as_its_head(db, worker):
    head = worker.take("head")
    start_child(db, head, 0)
    [child] = worker.claim()
    start_child(db, child, 0)
    worker.finish(*worker.claim(), error=ERROR)
    worker.finish(child, error=ERROR)
    set_clock_offset(db, timedelta(days=8))
    worker.finish(head, error=ERROR)

    call(db, "set_retention", "7 days")
    call(db, "keep_house", "shop")
    assert set(statuses(db)) == {"head", "head-0", "head-0-0"}
    set_clock_offset(db, timedelta(days=16))
    call(db, "keep_house", "shop")
    assert set(statuses(db)) == set()


def test_a_retention_rule_for_an_unknown_application_warns(db, worker):
    warnings = []
    db.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
    for application in ("shop", "Shop", None):
        call(db, "set_retention", "10 years", application)
    assert warnings == ["no application named 'Shop' has launched here"]


def test_resuming_a_workflow_that_holds_a_deduplication_id_does_not_free_it(db, worker):
    worker.take("first", deduplication_id="invoice")
    call(db, "resume_workflow", "first")
    with refused(db, "first", "23505"):
        enqueue(db, "second", deduplication_id="invoice")

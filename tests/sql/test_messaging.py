from datetime import timedelta

import pytest

from tests.sql.engine import call, enqueue, racing, refused, rows, value
from tests.sql.test_suspension import act
from tests.support.clock import set_clock_offset


def test_messages_are_taken_once_each_in_the_order_sent(db, worker):
    run = worker.take("w")
    with db.transaction():
        for text, message_id in [("3", "z"), ("null", "a"), ("9", "z"), ('{"b":1,"a":2}', None)]:
            call(db, "send_message", "w", text, message_id=message_id)
        call(db, "send_message", "w", '"empty topic"', "")

    def take(step_id, **fields):
        return act(db, run, "recv", step_id, timeout_ms=0, **fields).detail["output"]

    assert [take(n) for n in (0, 0, 2, 4, 6)] == ["3", "3", "null", '{"b":1,"a":2}', None]
    assert take(8, topic="") == '"empty topic"'
    assert rows(db, "select consumed_by_function_id from dbos.notifications order by arrival") == [
        (0,), (2,), (4,), (8,),
    ]  # fmt: skip

    with refused(db, "'nobody' does not exist", "23503"):
        call(db, "send_message", "nobody", "1")
    with refused(db, "message"):
        call(db, "send_message", "w", None)
    with refused(db, "topic"):
        call(db, "send_message", "w", "1", "t" * 513)


def test_the_order_of_messages_follows_neither_their_ids_nor_the_clock(db, worker):
    run = worker.take("w")
    for number, message_id in enumerate("cba"):
        set_clock_offset(db, timedelta(minutes=-number))
        call(db, "send_message", "w", str(number), message_id=message_id)

    taken = [act(db, run, "recv", step_id, timeout_ms=0).detail["output"] for step_id in (0, 2, 4)]
    assert taken == ["0", "1", "2"]


def test_events_and_streams_are_read_in_sql_and_announced_to_official_readers(db, worker, other):
    run = worker.take("w")
    for channel in ("notifications", "workflow_events", "streams"):
        other.execute(f"listen dbos_{channel}_channel")
    assert value(db, "get_event", "w", "k") is None

    call(db, "send_message", "w", "1")
    for step_id in (0, 1, 0):
        act(db, run, "set_event", step_id, key="k", value=str(step_id))
    for step_id in (2, 3, 2):
        act(db, run, "write_stream", step_id, key="s", value=str(step_id))
    act(db, run, "close_stream", 4, key="s")

    assert value(db, "get_event", "w", "k") == 1
    history = "select function_id, value from dbos.workflow_events_history order by 1"
    assert rows(db, history) == [(0, "0"), (1, "1")]
    assert call(db, "read_stream", "w", "s") == [(0, 1, 2), (1, 1, 3)]
    assert call(db, "read_stream", "w", "s", start=1) == [(1, 1, 3)]
    assert [(n.channel, n.payload) for n in other.notifies(timeout=30, stop_after=6)] == [
        ("dbos_notifications_channel", "w::__null__topic__"),
        *[("dbos_workflow_events_channel", "w::k")] * 2,
        *[("dbos_streams_channel", "w::s")] * 3,
    ]
    with refused(db, "closed"):
        act(db, run, "write_stream", 5, key="s", value="1")
    with refused(db, "'nobody' does not exist", "DB002"):
        call(db, "read_stream", "nobody", "s")


def test_a_steps_repeated_write_adds_nothing_and_its_next_run_is_a_new_attempt(db, worker):
    run = worker.take("w")
    for writer, number in [("first", 0), ("first", 0), ("first", 1), ("after a crash", 0)]:
        act(
            db,
            run,
            "write_stream",
            key="s",
            value="7",
            attempt=1,
            writer=writer,
            write_number=number,
        )
    assert call(db, "read_stream", "w", "s") == [(0, 1, 7), (1, 1, 7), (2, 2, 7)]


def test_a_bulk_send_locks_its_destinations_in_the_order_of_a_delete(db, worker, other):
    for workflow_id in "ab":
        enqueue(db, workflow_id)
    messages = [{"destination_id": workflow_id, "message": "1"} for workflow_id in "ba"]

    with racing(db, other) as behind:
        call(db, "delete_workflow", "a")
        sending = behind(call, other, "submit_messages", messages)
        db.execute("set local lock_timeout = '100 ms'")
        call(db, "delete_workflow", "b")
    assert sending.exception().sqlstate == "23503"


@pytest.mark.parametrize("arrives", ["before", "after"])
def test_a_recv_that_crosses_its_cancellation_leaves_the_message(db, worker, arrives):
    run = worker.take("w")
    call(db, "send_message", "w", "7")
    if arrives == "before":
        act(db, run, "recv", 0)
    act(db, run, "cancel", 0, step_ids=[0], next_step_id=2)
    if arrives == "after":
        assert act(db, run, "recv", 0).verdict == "waiting"
    assert act(db, run, "recv", 2).detail["output"] == "7"


def test_a_workflow_waits_for_the_stream_of_a_parked_writer(db, worker):
    reader = worker.take("reader")
    worker.release(worker.take("writer"), "parked")

    def read():
        return act(db, reader, "read_stream", subject_id="writer", key="s", offset=0)

    assert read().verdict == "waiting"
    call(db, "cancel_workflow", "writer")
    assert read().detail["output"] == '"__DBOS_STREAM_CLOSED__"'

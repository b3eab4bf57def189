"""Log format 2: positions, marks, the frontier, idempotency keys, and who may read them."""

import json
import uuid

import pytest

from tests.sql.engine import (
    Worker,
    call,
    contents,
    enqueue,
    ids,
    insert,
    item,
    refused,
    rows,
    stored,
    value,
    verdicts,
)
from tests.sql.log import (
    FRONTIER,
    Entry,
    act,
    fire,
    log_of,
    note_key,
    places,
    start_children,
    write,
)
from tests.sql.test_plans import cheaply

PLACE = {"position": 7, "clock_ms": 40, "task": "0.2", "call_number": 3}


@pytest.fixture
def worker(db):
    call(db, "register_queue", "jobs", application="shop")
    return Worker(db, "worker", log_format=2)


@pytest.fixture
def run(worker):
    return worker.take("w")


def now(db):
    return value(db, "_now_ms")


def backdate(db):
    """Makes a stored time differ from any that a repeat could make up."""
    db.execute("update dbos.operation_outputs set completed_at_epoch_ms = 5")
    db.execute("update dbos.log_marks set recorded_at = 5")
    db.execute("update dbos.log_frontiers set recorded_at = 5")


def test_a_first_claim_gives_a_beginning_and_a_seed_that_later_claims_keep(db, worker):
    enqueue(db, "w")
    assert stored(db, "w").began_at is None
    before = now(db)

    [first] = worker.claim()

    log = first.history
    assert before <= log["began_at"] <= log["now"] <= now(db)
    assert uuid.UUID(log["seed"]) == stored(db, "w").seed
    assert (log["format"], log.get("steps")) == (1, None)
    db.execute("update dbos.workflow_status set began_at = 5")
    worker.checkpoint(first)
    worker.release(first)
    [second] = worker.claim()
    assert (second.history["began_at"], second.history["seed"]) == (5, log["seed"])
    assert worker.take("other").history["seed"] != log["seed"]


def test_a_claim_gives_a_row_from_before_the_upgrade_a_seed(db, worker):
    insert(db, "old", seed=None)
    assert log_of(db, "old")["seed"]
    assert log_of(db, "old")["began_at"] <= now(db)
    [run] = worker.claim()
    assert uuid.UUID(run.history["seed"]) == stored(db, "old").seed


def test_a_start_that_is_owned_from_the_outset_has_begun(db, worker):
    detail, row = worker.start("w"), stored(db, "w")
    assert (detail["began_at"], detail["seed"]) == (row.created_at, str(row.seed))
    assert worker.start("unowned", claim_id=None)["began_at"] is None
    assert stored(db, "unowned").began_at is None


@pytest.mark.parametrize("state", ["ownerless", "queued", "limited", "partitioned"])
def test_a_worker_is_not_given_a_log_that_it_cannot_read(db, worker, state):
    limits = {"limited": {"concurrency": 5}, "partitioned": {"partition_concurrency": 5}}
    call(db, "update_queue", "jobs", **limits.get(state, {}))
    run = worker.take("w", partition_key="a" if state == "partitioned" else None)
    assert act(db, run, "require_format").verdict == "done"
    worker.release(run)
    if state != "ownerless":
        call(db, "resume_workflow", "w")
    released = Worker(db, "released")

    assert released.claim() == []
    assert value(db, "is_drained", "released") is True
    assert value(db, "is_drained", "worker") is False
    [again] = worker.claim()
    assert again.history["format"] == 2


def test_a_workflow_that_no_worker_can_read_says_so(db, worker, run):
    act(db, run, "require_format")
    Worker(db, "released")
    worker.release(run)
    assert [why.reason for why in call(db, "explain_workflow", "w")] == ["ready"]
    call(db, "retire_worker", "worker")

    [why] = call(db, "explain_workflow", "w")

    assert why.reason == "no_worker_for_log_format"
    assert "format 2" in why.detail
    assert rows(db, "select problem, subject from dbos.problems") == [(why.reason, "w")]


def test_requiring_the_format_again_writes_nothing(db, run):
    act(db, run, "require_format")
    versions = rows(db, "select xmin::text from dbos.workflow_status")
    act(db, run, "require_format")
    assert rows(db, "select xmin::text from dbos.workflow_status") == versions


def test_a_released_worker_gets_the_history_that_it_always_did(db, worker, run):
    worker.checkpoint(run, output="1", **PLACE)
    worker.release(run)
    [again] = Worker(db, "released").claim()
    assert again.history == [
        dict.fromkeys(["error", "child_id", "attempts", "failures"])
        | {"step_id": 0, "name": "step", "kind": "step", "output": "1"}
        | {"serialization": "portable_json", "is_ahead": False}
    ]
    assert call(db, "list_histories", ["w"], "shop")[0].history == again.history


def test_the_log_has_records_failures_and_cancelled_calls(db, worker, run):
    done = write(
        db, "checkpoint_steps", run, step_id=1, name="a", output="1", elapsed_ms=9, **PLACE
    )
    worker.fail(run, task="1", call_number=4)
    act(db, run, "cancel", step_id=2, step_ids=[2], next_step_id=3)
    worker.release(run)

    [again] = worker.claim()

    blank = Entry(*[None] * 16)._replace(is_ahead=False)
    assert [Entry(*each) for each in again.history["steps"]] == [
        blank._replace(step_id=1, name="a", kind="step", output="1", **PLACE)._replace(
            serialization="portable_json", completed_at=done.detail, started_at=done.detail - 9
        ),
        blank._replace(step_id=0, name="step", kind="step", failures=1, task="1", call_number=4),
        blank._replace(step_id=2, kind="cancelled"),
    ]
    [shown] = call(db, "list_workflow_steps", "w")
    assert shown[-2:] == (shown.task, shown.log_position) == ("0.2", 7)


def test_a_repeated_checkpoint_tells_the_stored_time_beside_new_ones(db, worker, run):
    worker.checkpoint(run, **PLACE)
    backdate(db)
    answers = call(
        db,
        "checkpoint_steps",
        [
            item(run, step_id=0, name="step", **PLACE),
            item(run, step_id=1, name="step", token="another"),
            item(run, step_id=1, name="step"),
        ],
    )
    completed_at = Entry(*log_of(db)["steps"][1]).completed_at
    assert answers == [(1, "done", 5), (2, "fenced", None), (3, "done", completed_at)]


@pytest.mark.parametrize("differs", [{"name": "other"}, {"task": "1"}, {"task": None}])
def test_a_step_id_that_another_call_has_is_taken(db, run, differs):
    first = item(run, step_id=0, name="step", task="0", output="1")
    second = first | differs | {"output": "2"}
    assert verdicts(db, "checkpoint_steps", first, second) == ["done", "taken"]
    [answer] = call(db, "checkpoint_steps", [second])
    assert (answer.verdict, answer.detail["output"]) == ("taken", "1")


def test_a_transaction_stores_its_place_and_tells_its_time(db, run):
    step = item(run, step_id=0, name="step", kind="transaction", output="1", **PLACE)
    [(verdict, completed_at)] = call(db, "commit_step", step)
    assert (verdict, places(db)) == ("done", [(0, 7, 40, "0.2", 3)])
    [(verdict, record)] = call(db, "commit_step", step)
    assert (verdict, record["completed_at"]) == ("recorded", completed_at)


def test_a_wait_takes_its_position_when_it_ends_and_its_timer_never_does(db, run):
    receive = {"step_id": 0, "name": "DBOS.recv", "timeout_ms": 60_000, **PLACE}
    assert act(db, run, "recv", **receive).verdict == "waiting"
    assert places(db) == [(1, None, 40, "0.2", 4)]
    call(db, "send_message", "w", "1")

    record = act(db, run, "recv", **receive | {"position": 9, "clock_ms": 50}).detail

    assert record["completed_at"] == Entry(*log_of(db)["steps"][0]).completed_at
    assert places(db) == [(0, 9, 50, "0.2", 3), (1, None, 40, "0.2", 4)]
    act(db, run, "reject", step_id=0, error="{}", position=11)
    assert places(db)[0] == (0, 9, 50, "0.2", 3)


def test_a_sleep_takes_a_position_once_when_its_time_has_come(db, run):
    sleep = {"step_id": 0, "duration_ms": 60_000, **PLACE}
    assert act(db, run, "sleep", **sleep).verdict == "waiting"
    assert places(db) == [(0, None, 40, "0.2", 3)]
    db.execute("update dbos.operation_outputs set output = '5', completed_at_epoch_ms = 5")

    for position in (9, 10):
        answer = act(db, run, "sleep", **sleep | {"position": position, "clock_ms": position * 10})
        assert (answer.verdict, answer.detail["completed_at"]) == ("done", 5)
        assert places(db) == [(0, 9, 90, "0.2", 3)]


def test_a_sleep_of_no_time_takes_its_position_at_once(db, run):
    assert act(db, run, "sleep", step_id=0, duration_ms=0, **PLACE).verdict == "done"
    assert places(db) == [(0, 7, 40, "0.2", 3)]


def test_only_the_last_of_many_children_has_the_position(db, run):
    detail = start_children(db, run, 5, count=3, **PLACE)
    assert places(db) == [(5, None, 40, "0.2", 3), (6, None, 40, "0.2", 4), (7, 7, 40, "0.2", 5)]
    assert detail["completed_at"] == Entry(*log_of(db)["steps"][2]).completed_at
    backdate(db)
    assert start_children(db, run, 5, count=3, **PLACE) == detail | {"completed_at": 5}


def test_timers_that_fire_again_extend_their_mark(db, run):
    assert fire(db, run, 3, 2, after_position=1, until_ms=20)["completed_at"] <= now(db)
    backdate(db)
    for until_ms in (30, 25):
        assert fire(db, run, 3, 4, clock_ms=99, until_ms=until_ms) == {"completed_at": 5}

    log = log_of(db)
    assert log["format"] == 2
    assert log["marks"] == [
        {"position": 3, "kind": "timers", "clock_ms": 10, "until_ms": 30, "after_position": 1}
        | {"next_step_id": 4, "completed_at": 5, "seed": None}
    ]


@pytest.mark.parametrize("timers", [0, 2])
@pytest.mark.parametrize(
    ("function", "fields"),
    [
        ("perform_steps", {"act": "store_frontier"}),
        ("suspend_workflows", {"waits": [{"step_id": 0, "kind": "timer", "wake_in_ms": 1}]}),
        ("release_workflows", {"cause": "handed_over"}),
    ],
)
def test_the_frontier_is_the_latest_one_stored(db, run, function, fields, timers):
    act(db, run, "store_frontier", frontier=FRONTIER)
    backdate(db)
    frontier = FRONTIER | {"position": 9, "after_position": None, "timers": timers}

    assert write(db, function, run, frontier=frontier, **fields).verdict == "done"

    log = log_of(db)
    assert log["frontier"].pop("completed_at") > 5
    assert (log["frontier"], log["format"]) == (frontier, 2 if timers else 1)


def test_the_same_frontier_or_none_leaves_the_stored_one(db, worker, run):
    act(db, run, "store_frontier", frontier=FRONTIER)
    backdate(db)
    assert act(db, run, "store_frontier", frontier=FRONTIER).detail == {"completed_at": 5}
    assert worker.release(run, frontier=None) == "done"
    assert worker.claim()[0].history["frontier"] == FRONTIER | {"completed_at": 5}


def test_a_returned_message_can_be_received_again(db, worker, run):
    call(db, "send_message", "w", "1")
    act(db, run, "recv", step_id=0, name="DBOS.recv")
    worker.checkpoint(run, 2)
    for step_id in (0, 0, 2):
        assert act(db, run, "return_message", step_id=step_id).verdict == "done"
    assert [place[0] for place in places(db)] == [1, 2]
    assert act(db, run, "recv", step_id=3, name="DBOS.recv").detail["output"] == "1"


def test_a_join_waits_for_every_outcome_and_records_nothing(db, worker, run):
    runs = {name: worker.take(name) for name in ("z", "parked", "a", "failed")}
    worker.release(runs["parked"], "parked")
    worker.finish(runs["failed"], error="{}")
    before = contents(db)

    answer = act(db, run, "join", ids=["z", "gone", "failed", "parked", "a"])

    assert (answer.verdict, answer.detail["pending"]) == ("waiting", ["z", "parked", "a"])
    assert contents(db) == before
    call(db, "cancel_workflows", ["z", "parked", "a"])
    assert act(db, run, "join", ids=list(runs)).verdict == "done"
    assert act(db, run, "join", ids=[]).verdict == "done"


def test_keys_are_read_only_for_a_step_in_flight_or_a_contested_place(db, worker, run):
    note_key(db, run, 0)
    note_key(db, run, 1, label="refund")
    assert [key["label"] for key in log_of(db)["keys"]] == ["refund"]
    worker.checkpoint(run, 1)
    assert (log_of(db)["keys"], log_of(db)["format"]) == (None, 1)

    note_key(db, run, 2, task="0.1", variant=1, origin="before 0")

    log = log_of(db)
    assert log["format"] == 2
    assert [key["call_number"] for key in log["keys"]] == [0, 1, 2]
    assert log["keys"][2] == {
        "step_id": 2,
        "task": "0.1",
        "call_number": 2,
        "label": "",
        "variant": 1,
        "fingerprint": {"line": "a"},
        "origin": "before 0",
        "is_forgotten": False,
    }


@pytest.mark.parametrize(
    ("name", "fields", "naming"),
    [
        ("note_key", {"step_id": 0, "label": "é" * 261}, "label is 522 bytes"),
        ("note_key", {}, "step_id"),
        ("return_message", {}, "step_id"),
        ("join", {"ids": None}, "ids"),
        ("fire_timers", {"position": 1, "clock_ms": 0, "next_step_id": 0}, "until_ms"),
        ("store_frontier", {"frontier": None}, "frontier"),
        ("store_frontier", {"frontier": FRONTIER | {"calls": 1}}, "calls"),
        ("store_frontier", {"frontier": FRONTIER | {"position": None}}, "position"),
    ],
)
def test_a_bad_act_is_refused_by_name(db, run, name, fields, naming):
    with refused(db, naming):
        act(db, run, name, **fields)


@pytest.mark.parametrize("log_format", [0, None])
def test_a_log_format_is_a_positive_number(db, log_format):
    with refused(db, "log_format"):
        Worker(db, "odd", log_format=log_format)
    with refused(db, "log_format"):
        call(db, "list_histories", ["w"], "shop", log_format)


def test_a_stale_owner_writes_nothing_to_the_log(db, worker, run):
    worker.release(run)
    before = contents(db)
    fields = {"step_id": 0, "until_ms": 1, "next_step_id": 0, "frontier": FRONTIER, **PLACE}
    for name in ("require_format", "fire_timers", "store_frontier", "note_key", "return_message"):
        assert act(db, run, name, **fields).verdict == "fenced"
    assert write(db, "suspend_workflows", run, waits=[], **fields).verdict == "fenced"
    assert worker.release(run, **fields) == "fenced"
    assert contents(db) == before


@pytest.mark.parametrize(("wake_in_ms", "due_in_ms"), [(60_000.5, 60_001), (-1e30, 0)])
def test_a_wait_may_give_its_time_from_now(db, run, wake_in_ms, due_in_ms):
    before = now(db)
    waits = [{"step_id": 0, "kind": "timer", "wake_in_ms": wake_in_ms}]
    write(db, "suspend_workflows", run, waits=waits)
    assert before <= stored(db, "w").wake_at - due_in_ms <= now(db)


def test_a_time_past_the_end_of_time_is_never(db, run):
    write(db, "suspend_workflows", run, waits=[{"step_id": 0, "kind": "timer", "wake_in_ms": 1e30}])
    assert stored(db, "w").wake_at == value(db, "_never")


def test_a_timer_with_the_step_id_of_a_join_does_not_hold_it_up(db, worker, run):
    child = worker.take("child")
    waits = [
        {"step_id": 0, "kind": "outcome", "id": "child", "awaits_all": True},
        {"step_id": 0, "kind": "timer", "wake_in_ms": 60_000},
    ]
    write(db, "suspend_workflows", run, waits=waits)
    reasons = [why.reason for why in call(db, "explain_workflow", "w")]
    assert (reasons, worker.claim()) == (["waiting_for_workflow", "sleeping"], [])
    worker.finish(child, output="1")
    assert ids(worker.claim()) == ["w"]


@pytest.mark.parametrize("wake_at", [None, 4_000_000_000_000])
def test_a_look_at_a_lock_does_not_hide_the_real_wait(db, run, wake_at):
    waits = [
        {"step_id": 0, "kind": "lock", "wake_in_ms": 60_000},
        {"step_id": 0, "kind": "message", "id": "w", "key": "t", "wake_at": wake_at},
    ]
    write(db, "suspend_workflows", run, waits=waits)

    message, lock = call(db, "explain_workflow", "w")

    assert (message.reason, lock.reason) == ("waiting_for_message", "waiting_for_lock")
    assert ("looks again at" in lock.detail, lock.hint) == (True, None)
    assert stored(db, "w").wake_at <= now(db) + 60_000
    assert rows(db, "select dbos._to_instant(wake_at) from dbos.workflows") == [(wake_at,)]


@pytest.mark.parametrize("needs_order", [False, True])
def test_an_official_fork_of_a_log_has_lost_its_order(db, worker, run, needs_order):
    worker.checkpoint(run, **PLACE)
    if needs_order:
        act(db, run, "require_format")
    insert(db, "official", forked_from="w")
    insert(db, "empty", forked_from="w")
    db.execute("insert into dbos.operation_outputs values ('official', 0, 'step')")
    call(db, "fork_workflow", "w", 1, "ours")
    call(db, "fork_workflow", "official", 1, "ours of official")

    assert log_of(db, "official")["has_lost_order"] is needs_order
    assert log_of(db, "ours of official")["has_lost_order"] is needs_order
    assert not any(log_of(db, each).get("has_lost_order") for each in ("w", "ours", "empty"))


def test_reading_and_writing_one_log_does_not_read_the_others(db, worker):
    def work():
        run = worker.take(uuid.uuid4().hex)
        cheaply(db, fire, db, run, 0, 0)
        cheaply(db, note_key, db, run, 0, variant=1)
        cheaply(db, worker.release, run, frontier=FRONTIER)
        [run] = cheaply(db, worker.claim)
        worker.finish(run, output=json.dumps(None))

    db.execute("vacuum analyze")
    work()
    db.execute("""
        insert into dbos.workflow_status (workflow_uuid, status)
        select generate_series(1, 2000), 'SUCCESS';
        insert into dbos.log_marks (workflow_uuid, log_position, kind, next_step_id, recorded_at)
        select generate_series(1, 2000), 0, 'timers', 0, 0;
        insert into dbos.log_frontiers select generate_series(1, 2000), 0, 0, 0, '[]', 0, 0;
        insert into dbos.issued_keys
        select generate_series(1, 2000), '', 0, '', 1, 0, '{}', null, true;
    """)
    work()

import json

import psycopg
import pytest

from tests.sql.engine import (
    Worker,
    call,
    contents,
    enqueue,
    ids,
    racing,
    refused,
    result,
    stored,
    value,
)


def test_an_id_joins_its_workflow_in_every_state(db, worker):
    def joins(workflow_id):
        before = contents(db)
        return enqueue(db, workflow_id, args="[2]") == workflow_id and contents(db) == before

    enqueue(db, "a", args="[1]")
    assert joins("a")
    [run] = worker.claim()
    assert joins("a")
    worker.finish(run)
    assert joins("a")
    call(db, "cancel_workflow", enqueue(db, "b"))
    assert joins("b")


def test_an_id_of_another_function_is_a_conflict(db, worker):
    enqueue(db, "a")
    for names in ({"workflow_name": "else"}, {"class_name": "Shop"}, {"config_name": "eu"}):
        with refused(db, "workflow_id 'a'", "DB001"):
            enqueue(db, "a", **names)


def test_only_the_start_that_creates_a_row_owns_it(db, worker, rival):
    # Else the rival gives up unless the first commits within 25 ms.
    db.execute("alter function dbos.start_workflows reset lock_timeout")
    with racing(db, rival.db) as behind:
        first = worker.start("a", claim_id="c", inputs=["first"])
        second = behind(rival.start, "a", inputs=["second"])
    assert (first["token"], second.result()["token"]) == ("worker:c", None)
    assert worker.start("a", claim_id="c") == first
    assert db.execute("select inputs from dbos.workflow_input").fetchall() == [("first",)]
    row = stored(db, "a")
    assert (row.status, row.recovery_attempts) == ("PENDING", 1)
    assert (row.application_name, row.application_version) == ("shop", "shop-default")


def test_a_start_with_no_slot_is_for_any_worker(worker, rival):
    assert worker.start("a", claim_id=None, application="shop")["token"] is None
    assert ids(rival.claim()) == ["a"]


def test_an_id_that_was_rolled_back_goes_to_the_one_who_waited(db, other, worker):
    with racing(db, other) as behind:
        enqueue(db, "a", args="[1]")
        second = behind(enqueue, other, "a", args="[2]")
        raise psycopg.Rollback
    assert second.result() == "a"
    assert [json.loads(run.input)["positionalArgs"] for run in worker.claim()] == [[2]]


def test_a_reused_id_inherits_nothing(db, worker):
    run = worker.take("a", args="[1]")
    worker.checkpoint(run)
    worker.finish(run, output="1")
    db.execute("delete from dbos.workflow_status")
    again = worker.take("a", args="[2]")
    assert (json.loads(again.input)["positionalArgs"], again.history) == ([2], None)
    assert db.execute("select output from dbos.workflows").fetchall() == [(None,)]


def test_a_repeated_submission_creates_nothing_more(db, worker):
    request = {"workflow_name": "job", "queue_name": "jobs"}
    one = request | {"ids": ["a"], "inputs": ["{}"], "deduplication_id": "key"}
    many = request | {"ids": ["c", "b"], "inputs": ["{}", "{}"], "many": True}
    for _ in range(2):
        assert value(db, "submit_workflows", one) == ["a"]
        assert value(db, "submit_workflows", many) == ["c", "b"]
    assert ids(worker.claim()) == ["a", "c", "b"]


def test_a_deduplication_id_is_held_until_its_workflow_ends(db, worker):
    endings = [
        worker.finish,
        lambda run: worker.finish(run, error="{}"),
        lambda run: worker.release(run, "parked"),
        lambda run: call(db, "cancel_workflow", run.workflow_id),
    ]
    for end in endings:
        holder = enqueue(db, deduplication_id="key")
        [run] = worker.claim()
        with refused(db, holder, "23505") as refusal:
            enqueue(db, deduplication_id="key")
        assert refusal.value.diag.message_detail == holder
        assert enqueue(db, deduplication_id="key", duplication_policy="Return-Existing") == holder
        end(run)


def test_deduplication_is_by_queue(db, worker):
    enqueue(db, "a", deduplication_id="key")
    assert enqueue(db, "b", deduplication_id="key", queue_name="other") == "b"


def test_racing_enqueues_share_one_holder(db, other, worker):
    options = {"deduplication_id": "key", "duplication_policy": "return_existing"}
    with racing(db, other) as behind:
        enqueue(db, "a", **options)
        second = behind(enqueue, other, "b", **options)
    assert second.result() == "a"


@pytest.mark.parametrize("ends", [True, False])
def test_racing_the_holders_end_gives_one_workflow_or_the_other(db, other, worker, ends):
    run = worker.take("a", deduplication_id="key")
    with racing(db, other) as behind:
        worker.finish(run)
        second = behind(
            enqueue, other, "b", deduplication_id="key", duplication_policy="return_existing"
        )
        if not ends:
            raise psycopg.Rollback
    assert second.result() == ("b" if ends else "a")


def test_a_holder_that_ends_just_after_the_conflict_gives_way(db, other, worker):
    run = worker.take("a", deduplication_id="key")
    db.execute("""
        create function pause() returns trigger language plpgsql
        as 'begin perform pg_advisory_xact_lock(1); return null; end';
        create trigger pause after insert on dbos.workflow_status execute function pause()
    """)
    with racing(db, other) as behind:
        db.execute("select pg_advisory_xact_lock(1)")
        second = behind(
            enqueue, other, "b", deduplication_id="key", duplication_policy="return_existing"
        )
        worker.finish(run)
    assert second.result() == "b"
    assert result(db, "b").status == "ENQUEUED"


def test_what_nobody_would_run_waits_with_a_warning(db, worker):
    warnings = []
    db.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
    enqueue(db, "no-code", workflow_name="unknown")
    enqueue(db, "no-queue", queue_name="later")
    enqueue(db, "fine")
    assert len(warnings) == 2
    assert "of application 'shop' has registered workflow 'unknown'" in warnings[0]
    assert "queue 'later'" in warnings[1]

    assert ids(worker.claim(1)) == ["fine"]
    assert worker.claim() == []
    call(db, "register_queue", "later")
    assert ids(worker.claim()) == ["no-queue"]


def test_a_row_takes_the_application_of_its_queue_or_of_its_name(db, worker):
    assert stored(db, enqueue(db)).application_name == "shop"
    assert stored(db, enqueue(db, queue_name=None)).application_name == "shop"
    with refused(db, "no worker has registered workflow 'unknown'"):
        enqueue(db, workflow_name="unknown", queue_name=None)

    bank = Worker(db, "teller", "bank")
    with refused(db, "application"):
        enqueue(db, queue_name=None)
    enqueue(db, "theirs", queue_name=None, application="bank")
    assert ids(bank.claim()) == ["theirs"]

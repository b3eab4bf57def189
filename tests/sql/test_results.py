from concurrent.futures import ThreadPoolExecutor

from tests.sql.engine import call, enqueue, refused, result, rows
from tests.support import wait_until


def wait(db, workflow_id, timeout):
    [row] = rows(db, "call dbos.wait_workflow(%s, %s)", workflow_id, timeout)
    return row


def test_cancelled_and_parked_workflows_give_an_envelope(db, worker):
    worker.release(worker.take('it\'s "parked"'), "parked", reason="step 2 changed")
    error = wait(db, 'it\'s "parked"', None).error
    assert error["name"] == "WorkflowParked"
    assert error["message"].endswith("step 2 changed")
    call(db, "cancel_workflow", enqueue(db, "a"))
    assert result(db, "a").error["name"] == "WorkflowCancelled"


def test_a_wait_that_times_out_gives_the_status_so_far(db, worker):
    enqueue(db, "a")
    for timeout in ("0", "20 ms"):
        assert wait(db, "a", timeout) == ("ENQUEUED", None, None)
    with refused(db, "timeout"):
        wait(db, "a", "-1 s")
    with refused(db, "workflow_id", "DB002"):
        wait(db, "unknown", None)


def test_a_wait_holds_no_snapshot_and_ends_with_the_outcome(db, other, worker):
    def waiter(condition):
        query = f"select 1 from pg_stat_activity where pid = %s and {condition}"
        return rows(db, query, other.info.backend_pid)

    run = worker.take("a")
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(wait, other, "a", "40 s")
        wait_until(lambda: waiter("wait_event = 'PgSleep'"))
        [(newer,)] = rows(db, "select txid_current()")
        wait_until(lambda: waiter(f"state = 'active' and backend_xmin::text::bigint > {newer}"))
        worker.finish(run, output='{"ok":true}')
        assert waiting.result() == ("SUCCESS", {"ok": True}, None)


def test_a_deleted_workflow_ends_the_wait_for_it(db, worker):
    conditions = [{"kind": "result", "id": workflow_id} for workflow_id in "abc"]
    _, finished, _ = (worker.take(workflow_id) for workflow_id in "abc")
    worker.finish(finished)
    db.execute("delete from dbos.workflow_status where workflow_uuid = 'c'")
    assert call(db, "check_conditions", conditions) == [(2,), (3,)]
    assert [row.workflow_id for row in call(db, "workflow_outcomes", ["b", "c"])] == ["b"]

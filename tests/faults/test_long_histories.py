"""A claim has a budget of bytes, and what is past it is read in pages."""

import pytest

import dbos_pg as dbos
from tests.sql.engine import PARKED, Worker, call, enqueue, ids, rows, stored
from tests.support import wait_until

MEGABYTE = 1_000_000


def record_large_steps(db, workflow_id, count, megabytes):
    """Stored once compressed, and then copied, since a length is all that the limits look at."""
    db.execute("create temporary table large (output text)")
    db.execute("insert into large select repeat('1', %s)", [megabytes * MEGABYTE])
    db.execute(
        "insert into dbos.operation_outputs (workflow_uuid, function_id, function_name, output)"
        " select %s, generate_series(0, %s - 1), 'step', output from large",
        [workflow_id, count],
    )
    db.execute("drop table large")


@pytest.fixture
def worker(db):
    call(db, "register_queue", "jobs")
    return Worker(db, "me", log_format=2)


def test_a_claim_leaves_out_what_is_past_its_budget(db, worker):
    enqueue(db, "long")
    record_large_steps(db, "long", 5, 3)
    enqueue(db, "short")
    db.execute(
        "select dbos.enqueue('job', json_build_array(repeat('x', %s)), 'jobs', n::text)"
        " from generate_series(0, 19) as n",
        [2 * MEGABYTE],
    )

    long, short, *large = worker.claim()

    assert (long.history, "seed" in short.history) == ({"is_paged": True}, True)
    assert [(run.input, run.history) for run in large] == [(None, {"is_paged": True})] * 20
    [page] = call(db, "read_history", "0", large[0].token)
    assert (len(page.input) > 2 * MEGABYTE, page.next_step_id) == (True, None)

    pages = [call(db, "read_history", "long", long.token, first)[0] for first in (0, 2, 4)]
    assert [page.next_step_id for page in pages] == [2, 4, None]
    assert [[step[0] for step in page.history["steps"]] for page in pages] == [[0, 1], [2, 3], [4]]
    as_rows = [call(db, "read_steps", "long", long.token, first) for first in (0, 2, 4, 5)]
    assert [list(map(list, rows)) for rows in as_rows] == [*(p.history["steps"] for p in pages), []]
    call(db, "cancel_workflow", "long")
    assert call(db, "read_history", "long", long.token, 2) == []
    assert call(db, "read_steps", "long", long.token, 2) == []


@pytest.mark.parametrize("is_partitioned", [False, True])
def test_a_worker_that_reads_no_pages_claims_less_and_nothing_too_large(db, worker, is_partitioned):
    released = Worker(db, "released")
    if is_partitioned:
        call(db, "register_queue", "jobs", partition_concurrency=1)
    for workflow_id, count in (("huge", 51), ("a", 2), ("b", 2), ("c", 2)):
        enqueue(db, workflow_id, partition_key=workflow_id if is_partitioned else None)
        record_large_steps(db, workflow_id, count, 10)

    assert [ids(released.claim()) for _ in range(3)] == [["a", "b"], ["c"], []]
    assert ids(worker.claim()) == ["huge"]


def test_past_the_limit_a_workflow_is_parked_and_the_others_run(app, db):
    @app.workflow
    def job() -> int:
        return 1

    app.queue("jobs")
    with app:
        app.enqueue("job", queue="jobs", workflow_id="huge", delay=3600)
        record_large_steps(db, "huge", 36, 60)
        app.set_workflow_delay("huge", 0)
        wait_until(lambda: stored(db, "huge").status == PARKED)
        assert "over 2 GiB" in stored(db, "huge").end_reason
        assert app.enqueue("job").result() == 1


@pytest.mark.parametrize("is_async", [False, True])
def test_a_long_history_and_a_large_input_replay_from_pages(app, db, is_async):
    ran = []

    def produce(number: int) -> str:
        ran.append(number)
        return str(number) * 3 * MEGABYTE

    def body(padding: str) -> str:
        firsts = [dbos.run_step("produce", produce, number)[0] for number in range(5)]
        return f"{len(padding)} {''.join(firsts)} {dbos.recv(timeout=None)}"

    async def body_async(padding: str) -> str:
        firsts = [(await dbos.run_step_async("produce", produce, n))[0] for n in range(5)]
        return f"{len(padding)} {''.join(firsts)} {await dbos.recv_async(timeout=None)}"

    app.workflow(name="job")(body_async if is_async else body)
    with app:
        handle = app.enqueue("job", "x" * 5 * MEGABYTE)
        wait_until(lambda: rows(db, "select from dbos.waits"))
        app.send(handle.workflow_id, "go")
        assert handle.result() == "5000000 01234 go"
    assert ran == [0, 1, 2, 3, 4]

"""A worker takes only what it can run, and one held row holds up nothing else."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import dbos_pg as dbos
from tests.support import wait_until
from tests.workflows.helpers import as_async, as_sync, column


@pytest.mark.parametrize("queue", [None, "orders"])
def test_slots_are_bounded(make_app, db, flavour, held_step, gate, queue):
    app = make_app(max_threads=2, max_tasks=2)
    app.queue("orders")

    @app.workflow
    @flavour
    def slow():
        yield held_step()

    other_flavour = as_async if flavour is as_sync else as_sync
    other = app.workflow(name="other")(other_flavour(lambda: None))

    with app:
        handles = [slow.options(queue=queue).start() for _ in range(5)]
        gate.wait_for_arrivals(2)
        other.options(queue="orders").start().result()
        owned = column(db, "select count(owner_xid) from dbos.workflow_status")
        assert (owned, len(gate.arrivals)) == ([2], 2)
        gate.open()
        for handle in handles:
            handle.result()
            assert handle.status().attempts == 1


def test_a_start_with_no_free_slot_goes_to_another_worker(make_app, gate):
    full, idle = make_app(max_threads=1, executor_id="full"), make_app(executor_id="idle")

    def work(is_slow):
        if is_slow:
            gate.enter()

    workflow = full.workflow(work)
    idle.workflow(work)
    with full, idle:
        workflow.start(True)
        gate.wait_for_arrivals()
        handle = workflow.start(False)
        handle.result()
        assert handle.status().executor_id == "idle"
        gate.open()


def test_refused_and_joined_starts_give_their_slot_back(make_app):
    app = make_app(max_threads=1)
    work = app.workflow(name="work")(lambda: "done")
    with app:
        for _ in range(3):
            work.options(workflow_id="w")()
            with pytest.raises(dbos.InvalidArgument):
                work.options(workflow_id=" ").start()
        assert work.start().result(timeout=20) == "done"


def test_a_locked_row_stalls_only_its_own_workflow(app, connect, flavour, held_step, gate):
    @app.workflow
    @flavour
    def checkout():
        yield held_step()
        return "done"

    with app:
        locked, *others = (checkout.start() for _ in range(4))
        gate.wait_for_arrivals(4)
        with connect(autocommit=False) as user:
            user.execute(
                "select from dbos.workflow_status where workflow_uuid = %s for update",
                [locked.workflow_id],
            )
            gate.open()
            for handle in [*others, checkout.start()]:
                assert handle.result(timeout=20) == "done"
            assert locked.status().status == "PENDING"
        assert locked.result() == "done"
    assert len(gate.arrivals) == 5


@pytest.mark.parametrize(
    "key", [{"workflow_id": "w"}, {"queue": "orders", "deduplication_id": "d"}], ids=["id", "key"]
)
def test_an_uncommitted_key_stalls_only_the_start_that_wants_it(app, db, connect, echo, key):
    with app, ThreadPoolExecutor() as threads, connect(autocommit=False) as user:
        echo.options(**key, connection=user).start("rolled back")
        contender = threads.submit(echo.options(**key), "contender")
        wait_until(lambda: column(db, "select pid from pg_locks where not granted"))
        assert echo("direct") == "direct"
        assert echo.options(queue="orders")("queued") == "queued"
        assert not contender.done()
        user.rollback()
        assert contender.result() == "contender"

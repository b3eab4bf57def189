import asyncio
import signal
from datetime import timedelta

import pytest
from psycopg.types.json import Jsonb

import dbos_pg as dbos
from dbos_pg.testing import Clock
from tests.sql.engine import rows
from tests.support import wait_until
from tests.support.processes import DBOS_PG
from tests.support.workers import ROOT
from tests.workflows.helpers import PARKED, as_sync, column, wait_for_status

# For `dbos-pg check`.
checked = None


@pytest.fixture
def paid():
    return []


def test_the_intent_is_durable_first_and_the_outcome_replays(app, db, flavour, crash_once, paid):
    @dbos.step(at_most_once=True)
    @flavour
    def pay():
        paid.append(db.execute("select function_id from dbos.step_intents").fetchall())
        return "receipt"

    @app.workflow
    @flavour
    def job():
        receipt = yield pay()
        crash_once()
        return receipt

    with app:
        assert job.start().result(30) == "receipt"
    assert paid == [[(0,)]]
    # Earlier releases know nothing of intents.
    assert column(db, "select log_format from dbos.workflow_status") == [3]


def test_after_a_kill_it_is_interrupted_even_if_no_longer_declared_so(
    app, db, database_url, spawn, paid
):
    db.execute("select dbos.enqueue('job', workflow_id => 'w', application => 'shop')")
    command = *DBOS_PG, "worker", "tests.long_steps.paying_app:app"
    victim = spawn(*command, cwd=ROOT, env={"DBOS_DATABASE_URL": database_url})
    assert (victim.wait(60), victim.output) == (-signal.SIGKILL, "paid\n")

    pay = dbos.step(name="work", max_attempts=3)(lambda: paid.append(1))
    app.workflow(name="job")(lambda: pay())
    with app, pytest.raises(dbos.StepInterrupted, match=r"step 0 \('work'\)"):
        app.retrieve_workflow("w").result(60)
    assert paid == []


def test_the_body_can_catch_it_and_a_replay_does_too(app, db, flavour, crash_once, paid):
    @dbos.step(at_most_once=True)
    @flavour
    def pay():
        paid.append(1)
        raise SystemExit

    @app.workflow
    @flavour
    def job():
        try:
            yield pay()
        except dbos.StepInterrupted:
            crash_once()
            return "ask the bank"

    with app:
        assert job.start().result(30) == "ask the bank"
    assert paid == [1]
    assert column(db, "select error ->> 'name' from dbos.steps") == ["StepInterrupted"]


@pytest.mark.parametrize("preemptible", [False, True])
def test_a_resume_does_not_run_it_again(app, workflow_of, gate, hold, preemptible):
    def work():
        yield hold()

    job = workflow_of(work, at_most_once=True, preemptible=preemptible)
    with app:
        handle = job.start()
        gate.wait_for_arrivals()
        handle.cancel()
        app.resume_workflow("w")
        with pytest.raises(dbos.StepInterrupted):
            handle.result(30)
        gate.open()
    assert len(gate.arrivals) == 1


def test_a_shutdown_lets_it_end_and_begins_no_other(app, make_app, db, flavour, until, paid):
    @dbos.step(at_most_once=True)
    @flavour
    def pay(number):
        paid.append(number)
        yield until(lambda: worker.is_stopping)

    @dbos.workflow
    @flavour
    def job():
        yield pay(1)
        yield pay(2)

    app.register(job)
    app.launch()
    worker = app._worker
    job.options(workflow_id="w").start()
    wait_until(lambda: paid)
    app.shutdown()
    (successor := make_app()).register(job)
    with successor:
        successor.retrieve_workflow("w").result(30)
    assert paid == [1, 2]


@pytest.mark.parametrize("failure", ["interrupted", "timeout", "error"])
def test_a_retry_needs_force(app, workflow_of, hold, paid, failure):
    def work():
        paid.append(1)
        if len(paid) > 1:
            return "again"
        if failure == "timeout":
            yield hold()
        raise SystemExit if failure == "interrupted" else ConnectionError

    job = workflow_of(work, at_most_once=True, timeout=2 if failure == "timeout" else None)
    errors = {"interrupted": dbos.StepInterrupted, "timeout": dbos.StepTimeout}
    with app:
        handle = job.start()
        with pytest.raises(errors.get(failure, ConnectionError)):
            handle.result(30)
        [step] = app.explain_retry("w")
        assert (step.reason, step.needs_force) == ("failed, and at_most_once", True)
        assert app.retry_workflows(["w"]) == {"w": "would_repeat"}
        with pytest.raises(dbos.InvalidArgument, match="at most once: step 0, 'work'"):
            app.retry_workflow("w")
        assert paid == [1]
        app.retry_workflow("w", force=True)
        assert handle.result(30) == "again"


def test_a_retry_of_a_later_step_or_a_parent_respects_it(app, paid):
    outages = [ConnectionError()]
    pay = dbos.step(name="pay", at_most_once=True)(lambda: paid.append(1))

    @dbos.step
    def ship():
        if outages:
            raise outages.pop()

    @dbos.step(at_most_once=True)
    def fail():
        raise ConnectionError

    job = app.workflow(name="job")(lambda: [pay(), ship()])
    child = app.workflow(name="child")(lambda: fail())
    parent = app.workflow(name="parent")(lambda: child())
    with app:
        handles = [job.options(workflow_id="w").start(), parent.options(workflow_id="p").start()]
        for handle in handles:
            wait_for_status(handle, "ERROR")
        assert app.retry_workflows(["w", "p"]) == {"w": "retried", "p": "would_repeat"}
        handles[0].result(30)
    assert paid == [1]


@pytest.fixture
def pay_for_ever(gate):
    @dbos.step(name="pay", at_most_once=True)
    async def pay():
        await gate.enter_async()

    return pay


def test_one_that_the_body_cancelled_stays_so_across_a_suspension(app, db, gate, pay_for_ever):
    @app.workflow
    async def job():
        task = asyncio.create_task(pay_for_ever())
        await dbos.recv_async(timeout=None)
        task.cancel()
        await dbos.sleep_async(3600)
        return task.cancelled()

    with app:
        handle = job.start()
        gate.wait_for_arrivals()
        app.send(handle.workflow_id, "stop")
        Clock(db).advance(timedelta(hours=2))
        assert handle.result(30) is True
    assert len(gate.arrivals) == 1


@pytest.mark.parametrize("begins", ["before", "after"])
def test_a_retry_does_not_repeat_one_that_the_failure_cut_off(app, gate, pay_for_ever, begins):
    outages = [ConnectionError()]

    @dbos.step
    async def ship():
        while begins == "before" and not gate.arrivals:
            await asyncio.sleep(0.01)
        if outages:
            raise outages.pop()

    @app.workflow
    async def job():
        if begins == "before":
            await asyncio.gather(pay_for_ever(), ship())
        try:
            await ship()
        finally:
            pay_for_ever_task = asyncio.create_task(pay_for_ever())
            await dbos.run_step_async("wait", gate.wait_for_arrivals)
            pay_for_ever_task.cancel()

    with app:
        handle = job.options(workflow_id="w").start()
        wait_for_status(handle, "ERROR")
        if begins == "before":
            app.retry_workflow("w")
            with pytest.raises(dbos.StepInterrupted):
                handle.result(30)
        assert app.retry_workflows(["w"]) == {"w": "would_repeat"}
    assert len(gate.arrivals) == 1


def test_a_fork_or_a_rewind_from_before_it_warns(app, workflow_of, gate, hold, caplog):
    def work():
        if not gate.arrivals:
            yield hold()
        return "again"

    job = workflow_of(work, at_most_once=True)
    with app:
        handle = job.start()
        gate.wait_for_arrivals()
        handle.cancel()
        with pytest.raises(dbos.StepInterrupted):
            app.retrieve_workflow(app.fork_workflow("w", start_step=1)).result(30)
        assert "run again: step 0" not in caplog.text
        assert app.retrieve_workflow(app.fork_workflow("w")).result(30) == "again"
        app.rewind_workflow("w")
        assert handle.result(30) == "again"
        gate.open()
    assert caplog.text.count("has begun run again: step 0, 'work'") == 2


def test_a_repeat_after_a_lost_reply_is_no_interruption(db):
    register = """select dbos.register_worker(%s, 'shop', '[{"name": "job"}]',
        lease => '1 hour', log_format => %s::integer)"""
    db.execute(register, ["me", 3])
    db.execute("select dbos.enqueue('job', workflow_id => 'w')")

    def begin(token):
        item = {"workflow_id": "w", "token": token, "step_id": 0, "name": "pay"}
        item |= {"act": "begin_step", "at_most_once": True}
        query = "select verdict, detail -> 'is_interrupted' from dbos.perform_steps(%s)"
        return db.execute(query, [Jsonb([item])]).fetchone()

    db.execute("select dbos.claim_workflows('me', 'c1')")
    assert begin("me:c0") == ("fenced", None)
    assert begin("me:c1") == begin("me:c1") == ("done", False)
    db.execute("select dbos.resume_workflow('w')")
    db.execute(register, ["old", 2])
    assert rows(db, "select token from dbos.claim_workflows('old', 'c1')") == []
    db.execute("select dbos.claim_workflows('me', 'c2')")
    assert begin("me:c2") == ("done", True)


def test_a_body_that_is_asked_to_cancel_first_learns_of_it(
    app, make_app, client, flavour, gate, hold
):
    heard = []

    @dbos.step(at_most_once=True)
    @flavour
    def pay():
        yield hold()

    @dbos.workflow
    @flavour
    def job():
        try:
            yield pay()
        except dbos.StepInterrupted:
            heard.append("interrupted")
        try:
            yield pay()
        except dbos.CancelRequested:
            heard.append("cancel")
            raise

    app.register(job)
    app.launch()
    job.options(workflow_id="w").start()
    gate.wait_for_arrivals()
    app.shutdown(timeout=0)
    client.cancel_workflow("w", grace=600)
    (successor := make_app()).register(job)
    with successor:
        wait_for_status(successor.retrieve_workflow("w"), "CANCELLED")
    assert (heard, len(gate.arrivals)) == (["interrupted", "cancel"], 1)


def test_of_steps_side_by_side_only_those_cut_off_are_interrupted(
    app, make_app, db, flavour, gate, hold
):
    @dbos.step(at_most_once=True)
    @flavour
    def pay(number):
        if number % 2:
            yield hold()
        return number

    @dbos.workflow
    @flavour
    def job():
        outcomes = []
        for handle in [pay.start(number) for number in range(4)]:
            try:
                outcomes.append((yield handle.result() if is_sync else handle.result_async()))
            except dbos.StepInterrupted:
                outcomes.append(None)
        return outcomes

    is_sync = flavour is as_sync
    app.register(job)
    app.launch()
    job.options(workflow_id="w").start()
    gate.wait_for_arrivals(2)
    wait_until(lambda: len(column(db, "select 1 from dbos.steps")) == 2)
    app.shutdown(timeout=0)
    (successor := make_app()).register(job)
    with successor:
        assert successor.retrieve_workflow("w").result(30) == [0, None, 2, None]
    assert len(gate.arrivals) == 2


def test_each_generation_has_its_own(app, db, paid):
    pay = dbos.step(name="pay", at_most_once=True)(paid.append)

    @app.workflow
    def job(month):
        pay(month)
        return month if month == 3 else dbos.continue_as_new(month + 1)

    with app:
        assert job(1) == 3
    assert (paid, column(db, "select count(*) from dbos.step_intents")) == ([1, 2, 3], [1])


def test_changed_code_parks_and_the_check_says_so(
    app, make_app, run, workflow_of, gate, hold, monkeypatch
):
    def work():
        yield hold()

    job = workflow_of(work, at_most_once=True)
    app.launch()
    job.start()
    gate.wait_for_arrivals()
    app.shutdown(timeout=0)

    def check(**options):
        changed = make_app()
        pay = dbos.step(at_most_once=True, **options)(lambda: gate.arrivals.append(1))
        changed.workflow(name="job")(lambda: pay())
        monkeypatch.setitem(globals(), "checked", changed)
        return changed, run(f"check {__name__}:checked")

    assert check(name="work")[1].status == 0
    changed, ran = check(name="pay")
    assert (ran.status, "diverged" in ran.out) == (1, True)
    with changed:
        wait_for_status(changed.retrieve_workflow("w"), PARKED)
    renamed, ran = check(name="pay", former_names=["work"])
    assert ran.status == 0
    with renamed:
        renamed.resume_workflow("w")
        with pytest.raises(dbos.StepInterrupted):
            renamed.retrieve_workflow("w").result(30)
    assert len(gate.arrivals) == 1


@pytest.mark.parametrize("is_outer_too", [False, True])
def test_in_a_step_that_may_run_again_it_is_refused(app, flavour, workflow_of, paid, is_outer_too):
    pay = dbos.step(name="pay", at_most_once=True)(flavour(lambda: paid.append(1)))

    def work():
        try:
            yield pay()
        except dbos.InsideStep as error:
            return str(error)

    job = workflow_of(work, at_most_once=is_outer_too)
    with app:
        refusal = job.start().result(30)
    assert paid == [1] * is_outer_too
    assert is_outer_too or "pay is at_most_once" in refusal


def test_a_transaction_may_run_again_even_in_such_a_step(app, paid):
    pay = dbos.step(name="pay", at_most_once=True)(lambda: paid.append(1))
    book = dbos.transaction(name="book")(lambda connection: pay())
    work = dbos.step(name="work", at_most_once=True)(lambda: book())
    job = app.workflow(name="job")(lambda: work())
    with app, pytest.raises(dbos.InsideStep, match="a transaction"):
        job()
    assert paid == []


@pytest.mark.parametrize(
    "option",
    [
        {"max_attempts": 2},
        {"should_retry": lambda error: True},
        {"jitter": 0.5},
        {"retry_interval": 5},
        {"backoff": 3},
        {"max_retry_interval": 5},
    ],
)
def test_options_of_retries_contradict_it(option):
    with pytest.raises(dbos.InvalidArgument, match=f"once contradicts {next(iter(option))}"):
        dbos.step(at_most_once=True, **option)

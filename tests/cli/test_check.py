import asyncio
import sys
import threading
from types import SimpleNamespace

import pytest

import dbos_pg as dbos
from tests.support import wait_until

calls = []


@dbos.step
def reserve() -> str:
    calls.append("reserve")
    return "seat"


@dbos.step
def charge() -> int:
    calls.append("charge")
    return 5


@dbos.step
async def fetch() -> int:
    calls.append("fetch")
    return 1


@dbos.transaction
def book(connection) -> None:
    calls.append("book")


@pytest.fixture
def check(run, monkeypatch):
    """Gives each workflow's problem, having seen that no step ran and the exit status agrees."""

    def check(app, options=""):
        monkeypatch.setitem(sys.modules, "deployed", SimpleNamespace(app=app, __spec__=None))
        calls.clear()
        ran = run(f"check deployed:app --json {options}")
        assert (calls, ran.status) == ([], 1 if ran.json else 0)
        return {each["workflow_id"]: each["problem"] for each in ran.json}

    return check


@pytest.fixture
def leave_waiting(db):
    """Runs the app's workflow `order` until it has recorded a step, and stops the app."""

    def leave_waiting(app, step="DBOS.sleep"):
        with app:
            app.enqueue("order", 7, workflow_id="o")
            waits = "select from dbos.steps where workflow_id = 'o' and name = %s"
            wait_until(lambda: db.execute(waits, [step]).rowcount)

    return leave_waiting


def enqueue(run, workflow_id, arguments):
    assert run("workflow enqueue order --application shop --id", workflow_id, arguments).status == 0


def serving(body, **options):
    app = dbos.DBOS("shop", **options)
    app.workflow(body, name="order")
    return app


def original(number: int):
    reserve()
    charge()
    dbos.recv(timeout=3600)


def test_changed_code_is_judged_against_the_history(check, leave_waiting, run):
    leave_waiting(serving(original))

    def patched(number: int):
        if dbos.patch("booking"):
            book()
        original(number)

    def reordered(number: int):
        charge()

    def shortened(number: int):
        reserve()

    def broken(number: int):
        reserve().seat_number()

    def retyped(number: int):
        dbos.run_step("reserve", reserve, type=int)

    def widened(number: int, customer: str):
        original(number)

    for body, problem in [
        (original, None),
        (patched, None),
        (shortened, "diverged"),
        (broken, "diverged"),
        (retyped, "unreadable_step"),
        (widened, "bad_input"),
        (reordered, "diverged"),
    ]:
        assert check(serving(body)).get("o") == problem, body
    assert "step 0 was recorded as 'reserve'" in run("check deployed:app").out
    assert check(dbos.DBOS("shop")) == {"o": "unknown_name"}
    assert check(dbos.DBOS("another")) == {}
    assert check(serving(original, version="v2")) == {"o": "other_version"}
    assert check(serving(original, version="v2"), "--skip-other-versions") == {}


def test_no_kind_of_call_gets_past_the_history(check, run):
    app = dbos.DBOS("shop")
    child = app.workflow(lambda: calls.append("child"), name="child")
    firsts = {
        "step": reserve,
        "transaction": book,
        "child": child,
        "many": lambda: child.start_many([(), ()]),
        "sleep": lambda: dbos.sleep(1),
        "event": lambda: dbos.set_event("key", 1),
        "send": lambda: dbos.send("step", 1),
        "get": lambda: dbos.get_event("step", "key"),
        "cancel": lambda: app.cancel_workflow("step"),
        "enqueue": lambda: app.enqueue("child"),
    }
    reached = []

    @app.workflow
    def order(first: str):
        print("noise")
        reached.append(first)
        try:
            firsts[first]()
        except Exception as error:
            calls.append(error)
        else:
            calls.append(first)
        finally:
            charge()

    for first in firsts:
        enqueue(run, first, f'["{first}"]')
    before = run("workflow list --json").json

    assert check(app) == {}
    assert sorted(reached) == sorted(firsts)
    assert run("workflow list --json").json == before


def test_an_async_replay_goes_on_beside_an_unrecorded_call(check, leave_waiting):
    def version(last_step_name):
        async def order(number: int):
            approval = asyncio.ensure_future(dbos.recv_async("approval", timeout=None))
            await asyncio.gather(fetch(), child())
            await dbos.select_step(fetch(), dbos.recv_async("never", timeout=None))
            await dbos.join_workflows_async([await child.start_async()])
            await dbos.run_step_async(last_step_name, int)
            await asyncio.gather(approval, dbos.recv_async(timeout=3600))

        app = serving(order)

        @app.workflow
        async def child():
            await fetch()

        return app

    leave_waiting(version("last"), "last")

    assert check(version("last")) == {}
    assert check(version("renamed")) == {"o": "diverged"}


def test_an_error_is_a_fault_unless_it_was_recorded(check, run, db):
    enqueue(run, "o", "[7]")
    db.execute(
        "insert into dbos.operation_outputs (workflow_uuid, function_id, function_name, error)"
        """ values ('o', 0, 'reserve', '{"name": "Full", "message": "no seats"}')"""
    )

    def mishandling(number: int):
        try:
            reserve()
        except Exception:
            seats = {}
        return seats["spare"]

    assert check(serving(original)) == {}
    assert check(serving(mishandling)) == {"o": "raises"}


def test_a_long_history_is_read_in_pages(check, run, db):
    enqueue(run, "o", "[7]")
    db.execute(
        "insert into dbos.operation_outputs (workflow_uuid, function_id, function_name, output)"
        " select 'o', n, 'reserve', to_json(repeat('x', 3000000)) from generate_series(0, 3) as n"
    )

    assert check(serving(lambda number: [reserve() for _ in range(5)])) == {}
    assert check(serving(lambda number: [reserve(), reserve(), reserve(), charge()])) == {
        "o": "diverged"
    }


def test_a_stuck_body_and_an_unknown_format_are_reported(check, run, db):
    for workflow_id in ("stuck", "pickled"):
        enqueue(run, workflow_id, "[]")
    db.execute("update dbos.workflow_status set serialization = 'x' where workflow_uuid <> 'stuck'")
    released = threading.Event()

    found = check(serving(lambda: released.wait()), "--timeout 0.5s")
    released.set()
    assert found == {"stuck": "too_slow", "pickled": "unknown_serialization"}


def test_it_sees_past_task_groups_that_failed(make_app, check, leave_waiting):
    def build(last_step):
        app = make_app()

        async def fail_as_a_group():
            async with asyncio.TaskGroup() as group:
                group.create_task(dbos.run_step_async("hang", asyncio.Event().wait))
                group.create_task(dbos.run_step_async("fail", lambda: 1 / 0))

        @app.workflow(name="order")
        async def order(number):
            for _ in range(3):
                with pytest.raises(ExceptionGroup):
                    await fail_as_a_group()
            await dbos.run_step_async(last_step, lambda: None)
            await dbos.sleep_async(3600)

        return app

    leave_waiting(build("refund"))
    assert check(build("refund")) == {}
    assert check(build("renamed")) == {"o": "diverged"}

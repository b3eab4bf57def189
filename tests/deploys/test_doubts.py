"""Changes that some programs rely on: a warning, a `check` finding, and a refusal when strict."""

import asyncio
import sys
from types import SimpleNamespace

import pytest

import dbos_pg as dbos
from dbos_pg.testing import Clock
from tests.cli.conftest import run  # noqa: F401
from tests.replay.helpers import HOUR, await_message, double
from tests.waiting.helpers import wait_until_suspended
from tests.workflows.helpers import recorded_steps


def topic(is_changed):
    dbos.recv("approved" if is_changed else "approval", timeout=HOUR)


async def event(is_changed):
    await dbos.get_event_async("w", "paid" if is_changed else "payment", timeout=HOUR)


def swapped_children(is_changed):
    children = double.start_many([(1,), (2,)])
    children[is_changed].result()
    dbos.sleep(HOUR)


def swapped_join(is_changed):
    children = double.start_many([(1,), (2,)])
    dbos.join_workflows(children[:: -1 if is_changed else 1])
    dbos.sleep(HOUR)


def early_return(is_changed):
    if not is_changed:
        dbos.recv(timeout=HOUR)


async def early_error(is_changed):
    if is_changed:
        raise KeyError("threshold")
    await dbos.recv_async(timeout=HOUR)


async def lost_timer(is_changed):
    if is_changed:
        await dbos.run_step_async("inserted", int)
    await asyncio.sleep(HOUR)


CHANGES = {
    topic: "a message on topic 'approval', and now waits for a message on topic 'approved'",
    event: "event 'payment' of 'w', and now waits for event 'paid' of 'w'",
    swapped_children: "the result of workflow 'w-0', and now asks for that of 'w-1'",
    swapped_join: "the result of workflow 'w-0', and now asks for that of 'w-1'",
    early_return: "step 0 was recorded as 'DBOS.recv', but the body returns",
    early_error: "step 0 was recorded as 'DBOS.recv', but the body raises KeyError: 'threshold'",
    lost_timer: "a timer that the body no longer sets",
}


@pytest.mark.parametrize("strict", [False, True], ids=["lenient", "strict"])
@pytest.mark.parametrize("body", CHANGES)
def test_a_doubtful_change(make_app, db, run, monkeypatch, caplog, body, strict):  # noqa: F811
    code, app, clock = SimpleNamespace(is_changed=False), make_app(strict=strict), Clock(db)
    app.register(double, await_message)
    monkeypatch.setitem(sys.modules, "deployed", SimpleNamespace(app=app, __spec__=None))

    async def order_async():
        await body(code.is_changed)

    def order():
        body(code.is_changed)

    app.workflow(order_async if asyncio.iscoroutinefunction(body) else order, name="order")
    app.launch()
    handle = app.enqueue("order", workflow_id="w")
    clock.advance(0)
    wait_until_suspended(db, "w")
    assert run("check deployed:app --json").json == []
    steps = recorded_steps(db, handle)

    code.is_changed = True
    [finding] = run("check deployed:app --json").json
    assert finding["problem"] == "diverged"
    assert CHANGES[body] in finding["detail"]

    clock.advance(3 * HOUR)
    assert CHANGES[body] in caplog.text
    if strict:
        assert CHANGES[body] in handle.status().reason
        assert recorded_steps(db, handle) == steps
        code.is_changed = False
        app.resume_workflow("w")
        clock.advance(3 * HOUR)
    assert handle.status().status == ("ERROR" if body is early_error and not strict else "SUCCESS")

"""A worker that dies after it has taken a malformed value, and before it has recorded that."""

import pytest

import dbos_pg as dbos
from dbos_pg.calls.builtin import Received
from tests.replay.helpers import HOUR, result
from tests.support import wait_until
from tests.workflows.helpers import CrashOnce, column


def receiving():
    dbos.send(dbos.workflow_id(), "torn")
    with pytest.raises(dbos.SerializationError, match="does not fit int"):
        dbos.recv(type=int)
    dbos.sleep(HOUR)


async def receiving_beside_a_step():
    await dbos.send_async(dbos.workflow_id(), "torn")
    beside = dbos.step(name="beside")(lambda: None).start()
    with pytest.raises(dbos.SerializationError, match="does not fit int"):
        await dbos.recv_async(type=int)
    await beside.result_async()
    await dbos.sleep_async(HOUR)


@pytest.mark.parametrize("body", [receiving, receiving_beside_a_step])
def test_the_replay_gets_the_error_that_the_first_run_would_have(shop, monkeypatch, body):
    check, crash_once = Received.check, CrashOnce()
    monkeypatch.setattr(Received, "check", lambda *args: crash_once() or check(*args))

    handle = shop.start(body)
    wait_until(lambda: crash_once.has_crashed and "sleeping" in reasons(shop, handle))
    shop.clock.advance(2 * HOUR)

    assert result(handle) is None


def reasons(shop, handle):
    query = "select reason from dbos.explain_workflow(%s)"
    return column(shop.db, query, handle.workflow_id)

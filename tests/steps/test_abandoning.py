import pytest

import dbos_pg as dbos
from tests.support import wait_until
from tests.workflows.helpers import as_sync, recorded_steps


@pytest.fixture
def hold(flavour, gate):
    """Waits at the gate, and leaves the attempt's token there."""
    enter = gate.enter if flavour is as_sync else gate.enter_async
    return lambda: enter(dbos.cancellation_token())


def test_a_timeout_fails_one_attempt_and_is_replayed(app, flavour, gate, hold, crash_once):
    @dbos.step(timeout=0.1, max_attempts=2, retry_interval=0)
    @flavour
    def stuck():
        yield hold()

    @dbos.step(timeout=60)
    @flavour
    def quick():
        gate.arrivals.append(dbos.cancellation_token())
        return dbos.step_id()

    @app.workflow
    @flavour
    def export():
        with pytest.raises(dbos.StepTimeout, match="stuck"):
            yield stuck()
        step_id = yield quick()
        crash_once()
        return step_id

    with app:
        assert export.start().result() == 1
    gate.wait_for_arrivals(3)
    assert sorted(token.wait(0) for token in gate.arrivals) == [False, True, True]


def test_cancelling_abandons_only_a_preemptible_step(app, flavour, gate, hold, db):
    finished, unwound = [], []

    def body(name):
        yield hold()
        finished.append(name)

    steps = {
        "plain": dbos.step(flavour(body)),
        "timed": dbos.step(timeout=60)(flavour(body)),
        "preemptible": dbos.step(preemptible=True, max_attempts=3)(flavour(body)),
    }

    @app.workflow
    @flavour
    def export(name):
        try:
            yield steps[name](name)
        finally:
            unwound.append(name)

    with app:
        handles = []
        for name in steps:
            handles.append(export.start(name))
            gate.wait_for_arrivals(len(handles))
        for handle in handles:
            handle.cancel()
        wait_until(lambda: unwound)
        assert unwound == ["preemptible"]
        assert [token.cancelled for token in gate.arrivals] == [False, False, True]
        gate.open()
        wait_until(lambda: len(unwound) == 3)
    assert {"plain", "timed"} <= set(finished)
    assert not any(recorded_steps(db, handle) for handle in handles)


def test_outside_a_workflow_nothing_is_abandoned():
    assert (
        dbos.step(name="wait", timeout=0.001)(lambda: dbos.cancellation_token().wait(0.01))()
        is False
    )

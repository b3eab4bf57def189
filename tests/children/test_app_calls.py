import pytest

import dbos_pg as dbos
from tests.children.helpers import step_names
from tests.workflows.helpers import wait_for_status


def test_calls_on_the_app_are_checkpoints(app, db, echo, flavour, via, crash_once):
    seen = []

    @app.workflow
    @flavour
    def parent():
        with pytest.raises(dbos.WorkflowNotFound):
            yield via(app).retrieve_workflow("p-1")
        handle = yield via(app).enqueue("echo", 7, queue="orders", delay=3600, timeout=90.5)
        status = yield via(handle).status()
        cancelled = yield via(handle).cancel()
        resumed = yield via(app).resume_workflow("p-1")
        seen.append((status, cancelled, resumed, (yield via(handle).result())))
        crash_once()

    with app:
        parent.options(workflow_id="p").start().result(30)
        created_at = app.retrieve_workflow("p-1").status().created_at

    first, replayed = seen
    assert first == replayed
    assert (first[0].status, first[0].created_at) == ("DELAYED", created_at)
    assert first[1:] == ("cancelled", "resumed", 7)
    assert step_names(db, "p") == {
        0: "DBOS.getStatus",
        1: "echo",
        2: "DBOS.getStatus",
        3: "DBOS.cancelWorkflow",
        4: "DBOS.resumeWorkflow",
        5: "DBOS.getResult",
    }


def test_a_workflow_that_cancels_itself_stops_there_until_resumed(app, flavour, via):
    went_on = []

    @app.workflow
    @flavour
    def pause():
        went_on.append((yield via(app).cancel_workflow(dbos.workflow_id())))

    with app:
        handle = pause.start()
        wait_for_status(handle, "CANCELLED")
        app.resume_workflow(handle.workflow_id)
        handle.result(30)

    assert went_on == ["cancelled"]

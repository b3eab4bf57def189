"""Names that break whatever forgets to quote them, and workflows that bear them."""

from tests.sql import engine

AWKWARD = "'\"\\ %s %L $$; -- <b>é😀"
APP, JOB, QUEUE, ID, OTHER, KEY = (
    word + AWKWARD for word in ("app", "job", "queue", "id", "other", "key")
)


def enqueue(db, workflow_id=ID, **options):
    defaults = {"workflow_name": JOB, "queue_name": QUEUE, "application": APP}
    return engine.enqueue(db, workflow_id, **defaults | options)


def take(worker, workflow_id=ID, **options):
    enqueue(worker.db, workflow_id, **options)
    [run] = worker.claim()
    return run


def suspend(db, run, **wait):
    request = engine.item(run, waits=[{"step_id": 0, **wait}])
    assert engine.verdicts(db, "suspend_workflows", request) == ["done"]

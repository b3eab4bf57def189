"""Workflows that an operator would look into, played in SQL."""

from tests.sql.engine import Worker, call, item

ERROR = '{"name":"Down","message":"no courier"}'


def stage(db):
    call(db, "register_queue", "jobs", application="shop")
    worker = Worker(db, "worker", lease="1 hour")
    refunded, waiting, flaky = (
        worker.take(each, partition_key=each, attributes={"id": each})
        for each in ("refunded", "waiting", "flaky")
    )
    steps = [("charge", None), ("<ship>", ERROR), ("<refund>", None)]
    for step_id, (name, error) in enumerate(steps):
        call(db, "checkpoint_steps", [item(refunded, step_id=step_id, name=name, error=error)])
    worker.finish(refunded, error=ERROR, failed_step_id=1, aftermath_step_id=2)

    recv = {"act": "recv", "name": "DBOS.recv", "topic": "<approval>", "timeout_ms": 86_400_000}
    [limit] = call(db, "perform_steps", [item(waiting, step_id=0, **recv)])
    wait = {"step_id": 0, "kind": "message", "id": "waiting", "key": "<approval>"}
    wait["wake_at"] = limit.detail["wake_at"]
    call(db, "suspend_workflows", [item(waiting, waits=[wait])])

    worker.fail(flaky, attempt=3, error=ERROR, retry_in_ms=86_400_000)

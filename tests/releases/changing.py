"""Workflows that wait in every way, and gain a step before the wait while the gate is open."""

import dbos_pg as dbos
from tests.releases.steps import HOUR, is_gate_open, work, work_async

WAITS = ["recv", "event", "stream", "result", "join", "select"]


@dbos.workflow
def approver():
    dbos.recv("go", timeout=None)
    dbos.set_event("verdict", "yes")
    dbos.write_stream("verdicts", "yes")


@dbos.workflow
def approval(wait):
    child = approver.start()
    if is_gate_open():
        work("inserted")
    match wait:
        case "recv":
            dbos.recv("go", timeout=HOUR)
        case "event":
            dbos.get_event(child.workflow_id, "verdict", timeout=HOUR)
        case "stream":
            next(dbos.read_stream(child.workflow_id, "verdicts"))
        case "result":
            child.result()
        case "join":
            dbos.join_workflows([child])
        case "select":
            dbos.select_workflow([child])
    return work("charge")


@dbos.workflow
async def approval_async(wait):
    child = await approver.start_async()
    if is_gate_open():
        await work_async("inserted")
    match wait:
        case "recv":
            await dbos.recv_async("go", timeout=HOUR)
        case "event":
            await dbos.get_event_async(child.workflow_id, "verdict", timeout=HOUR)
        case "stream":
            await anext(dbos.read_stream_async(child.workflow_id, "verdicts"))
        case "result":
            await child.result_async()
        case "join":
            await dbos.join_workflows_async([child])
        case "select":
            await dbos.select_workflow_async([child])
    return await work_async("charge")

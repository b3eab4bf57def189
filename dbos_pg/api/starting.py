"""Starting workflows: here, on a queue, or in the caller's transaction."""

# Or each start would evaluate the annotations of the inner functions.
from __future__ import annotations

from contextlib import nullcontext
from typing import Any

from dbos_pg.api.engine_access import EngineAccess
from dbos_pg.calls.children import ChildStart
from dbos_pg.core.ids import new_id
from dbos_pg.core.operations import Operation, done
from dbos_pg.db.callers_transaction import call_in_transaction
from dbos_pg.db.calls import Call, to_json
from dbos_pg.db.writes import Item, Write
from dbos_pg.errors import InsideStep, InvalidArgument, WorkerUnknown
from dbos_pg.run.definition import Definition
from dbos_pg.run.middleware import StartInfo, around_start
from dbos_pg.run.run import Run
from dbos_pg.tracing import current_traceparent
from dbos_pg.worker.worker import Worker


def start_workflows(
    access: EngineAccess,
    request: Item,
    connection: Any,
    local: tuple[Worker, Definition] | None = None,
    *,
    is_awaited: bool = False,
) -> Operation[list[str]]:
    """Gives the ids. `local` is the worker that should run a direct start if it has room."""
    here = access._place()
    name = request["workflow_name"]
    access._check_connection(connection)
    if (traceparent := current_traceparent()) is not None:
        request["traceparent"] = traceparent
    runs_here = local if request.get("direct") and "many" not in request else None
    start = StartInfo(name, request.get("queue_name"), None, connection)
    if isinstance(here, Run):
        here.check_builder(name)
        if not request["inputs"]:
            return done([])
        start.parent_id = here.workflow_id
        # Its ids are taken at the call, and its request is read when that is sent.
        children = ChildStart(here, request, runs_here and runs_here[1])
    else:
        # Bringing the ids makes the call safe to repeat.
        request["ids"] = [new_id() for _ in request["inputs"]]

    def send(is_in_transaction: bool) -> Operation[list[str]]:
        if start.connection is not None:
            access._check_connection(start.connection)
            if is_awaited:
                raise InvalidArgument(f"{name} cannot run before `connection` commits: use start()")
        elif isinstance(here, Run):
            return children.send()
        elif is_in_transaction:
            if is_awaited:
                raise InvalidArgument(
                    f"{name} cannot run before the open transaction commits: use start()"
                )
        elif here is not None:
            raise InsideStep(
                f"{name} cannot be started in {here}: start it from the workflow's body"
            )
        elif runs_here is not None:
            return _start_directly(access, request, *runs_here)
        return _submit(access, request, start.connection)

    def in_hooks() -> Operation[list[str]]:
        hooks, capture = access._hooks.start, access._formats.context_vars.capture
        with around_start(hooks, start) if hooks else nullcontext() as hooked:
            # Inside the hooks, so that they can add to it.
            if context := capture() if hooked is None else hooked.run(capture):
                request["context"] = context
            start.workflow_ids = ids = yield from send((yield from access._in_transaction()))
        return ids

    return children.within(in_hooks()) if isinstance(here, Run) else in_hooks()


def _submit(access: EngineAccess, request: Item, connection: Any) -> Operation[list[str]]:
    call = Call("submit_workflows", request=to_json(request))
    if connection is None:
        [(ids,)] = yield from access._call(call)
    else:
        [(ids,)] = yield from call_in_transaction(connection, call, access.schema)
    return list(ids)


def _start_directly(
    access: EngineAccess, request: Item, worker: Worker, definition: Definition
) -> Operation[list[str]]:
    write = Write("start_workflows", dict(request), len(request["inputs"][0]))
    worker.start_here(definition, write.item, write)
    try:
        _, detail = yield worker.writer.submit(write, may_wait="workflow_id" in request)
    except WorkerUnknown:
        return (yield from _submit(access, request, None))
    return list(detail["ids"])

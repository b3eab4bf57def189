"""Starting and awaiting workflows from a workflow."""

import json
import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

from dbos_pg.calls.builtin import Act, Received, record_error
from dbos_pg.calls.changed_waits import require_same_subject, require_same_workflow
from dbos_pg.calls.records import load_value, raise_if_failed
from dbos_pg.core.arguments import Duration
from dbos_pg.core.operations import Operation, done, mapped
from dbos_pg.core.promise import Promise
from dbos_pg.db.watcher import Condition
from dbos_pg.db.writes import Item, Write
from dbos_pg.errors import DBOSError
from dbos_pg.payloads import Hint
from dbos_pg.run.definition import Definition
from dbos_pg.run.history import Recorded, to_recorded
from dbos_pg.run.numbering import DurableCall
from dbos_pg.run.run import Run
from dbos_pg.run.suspension import Wait

logger = logging.getLogger("dbos_pg")

_GET_RESULT = "DBOS.getResult"
_UNFINISHED = object()


class ChildStart:
    """Takes an id for each input. `local` is the definition to run here if there is room."""

    def __init__(self, run: Run, request: Item, local: Definition | None) -> None:
        self._run, self._request, self._local = run, request, local
        self._call = run.number(request["workflow_name"], "child", count=len(request["inputs"]))
        self._is_sent = False
        self._outcome: Promise[list[str]] = Promise()

    def send(self) -> Operation[list[str]]:
        self._is_sent = True
        try:
            ids = yield from self._ids(_start(self._run, self._call, self._request, self._local))
        except Exception as error:
            self._outcome.reject(error)
            raise
        self._outcome.resolve(ids)
        return ids

    def within(self, hooks: Operation[list[str]]) -> Operation[list[str]]:
        """`hooks` wraps `send`. The body hears only what is recorded, since a replay skips them."""
        run, call = self._run, self._call
        if call.recorded is not None or run.host.only_replays:
            return (yield from self.send())
        try:
            return (yield from hooks)
        except Exception as error:
            if not self._is_sent:
                return (yield from self._ids(record_error(run, call, error, len(call.parts))))
            if not self._outcome.is_settled:
                raise
            if error is not self._outcome.error:
                logger.exception("a start hook failed after the start of %s", call.name)
        ids: list[str] = self._outcome.perform()
        return ids

    def _ids(self, operation: Operation[Recorded]) -> Operation[list[str]]:
        run, call = self._run, self._call
        recorded = raise_if_failed(run, call, (yield from run.outcome(call, operation)))
        records = {**call.parts, recorded.step_id: recorded}
        return [str(records[step_id].child_id) for step_id in sorted(records)]


def _start(
    run: Run, call: DurableCall, request: Item, local: Definition | None
) -> Operation[Recorded]:
    def prepare(write: Write) -> None:
        write.item["request"] = dict(request)
        if local is not None:
            run.host.start_here(local, write.item["request"], write)

    # A key of the user's choosing may be held by an open transaction, and many take a while.
    may_wait = not request.keys().isdisjoint(
        ("workflow_id", "deduplication_id", "debounce_key", "many")
    )
    size = sum(map(len, request["inputs"]))
    try:
        _, detail = yield from run.record(
            call, "start_children", call.item(), size, may_wait=may_wait, prepare=prepare
        )
    except DBOSError as refusal:
        return (yield from record_error(run, call, refusal, offset=len(call.parts)))
    call.parts = {
        step_id: Recorded(step_id, call.name, child_id=child, completed_at=detail["completed_at"])
        for step_id, child in enumerate(detail["ids"], call.step_id)
    }
    return call.parts[call.step_id + call.count - 1]


class Awaiting:
    """A numbered wait for one workflow's outcome, whose id may not be known yet."""

    def __init__(self, run: Run, hint: Hint, timeout: Duration | None = None) -> None:
        self._run, self._hint = run, hint
        if timeout is None:
            self._act = Act(run, _GET_RESULT, "await")
        else:
            self._act = Act.with_timeout(run, _GET_RESULT, "await", timeout)

    def outcome_of(self, workflow_id: str) -> Operation[Any]:
        act = self._act
        act.item["child_id"] = workflow_id
        value = yield from act.receive(self._load, Condition("outcome", workflow_id))
        if value is _UNFINISHED:
            timeout = TimeoutError(f"workflow {workflow_id!r} has not finished yet")
            raise self._run.raising(act.call, act.call.step_id, timeout)
        return value

    def _load(self, recorded: Recorded) -> Any:
        has_ended = recorded.child_id is not None
        return load_value(self._run, recorded, self._hint) if has_ended else _UNFINISHED


def join(run: Run, awaited: Sequence[tuple[str, Hint]]) -> Operation[list[tuple[Any, bool]]]:
    """Gives each workflow's result or error, with True for an error."""
    run.check_builder("join_workflows")
    if not awaited:
        return done([])
    call = run.number(_GET_RESULT, count=len(awaited))
    children = {call.step_id + n: child for n, (child, _) in enumerate(awaited)}
    if call.recorded is None:
        require_same_subject(run, call, [Condition("outcome", each) for each in children.values()])
    results = {
        call.step_id + n: Received(run, call, partial(load_value, run, hint=hint))
        for n, (_, hint) in enumerate(awaited)
    }

    def outcomes(last: Recorded) -> list[tuple[Any, bool]]:
        records, found = {**call.parts, last.step_id: last}, []
        for step_id, result in results.items():
            require_same_workflow(run, records[step_id], children[step_id])
            try:
                found.append((result.value_of(records[step_id]), False))
            except Exception as error:
                found.append((error, True))
        return found

    return mapped(run.outcome(call, _join(run, call, children, results)), outcomes)


def _join(
    run: Run, call: DurableCall, children: dict[int, str], results: dict[int, Received]
) -> Operation[Recorded]:
    """The record that is written last has the position, so that it stands for them all."""
    call.parts = parts = dict(call.parts)
    while True:
        *others, last = missing = [each for each in children if each not in call.parts]
        yield from _wait_for_all(run, call, [children[each] for each in missing])
        items = {n: call.item(n - call.step_id, act="await", child_id=children[n]) for n in missing}
        # Submitted together, so that they share commits.
        writes = [
            run.host.writer.submit(run.own("perform_steps", items[each] | run.unheard_record))
            for each in others
        ]
        for step_id, write in zip(others, writes, strict=True):
            verdict, detail = yield from run.unrefused(run.answer(write))
            if verdict == "done":
                parts[step_id] = yield from results[step_id].check(to_recorded(detail))
        # An operator may have retried one of them meanwhile.
        if len(call.parts) == call.count - 1:
            verdict, detail = yield from run.unrefused(
                run.record(call, "perform_steps", items[last])
            )
            if verdict == "done":
                return (yield from results[last].check(to_recorded(detail)))


def _wait_for_all(run: Run, call: DurableCall, pending: list[str]) -> Operation[None]:
    while True:
        # While loaded it watches only the one that is likely to end last.
        with run.host.engine.watcher.watch(Condition("outcome", watched := pending[-1])) as watch:
            item = {"act": "join", "ids": pending}
            verdict, detail = yield from run.unrefused(
                run.write("perform_steps", item, 50 * len(pending), may_wait=len(pending) > 100)
            )
            if verdict == "done":
                return
            if (pending := detail["pending"])[-1] == watched:
                endings = [Condition("outcome", each) for each in pending]
                yield from run.suspension.wait(Wait(call, watch, endings, awaits_all=True))


def select(run: Run, workflow_ids: list[str]) -> Operation[str]:
    act = Act(run, "DBOS.selectWorkflow", "select", ids=workflow_ids)
    endings = [Condition("outcome", each) for each in workflow_ids]
    return mapped(act.perform(*endings), lambda won: str(json.loads(won.output or "")))

"""Ask and reply, in a workflow."""

import json
from typing import Any, Generic, TypeVar

from dbos_pg.calls.builtin import Act
from dbos_pg.calls.records import load_value
from dbos_pg.calls.sync_and_async import current_run, twins
from dbos_pg.calls.waiting import receive
from dbos_pg.core.arguments import Duration
from dbos_pg.core.operations import Operation, mapped
from dbos_pg.db.watcher import Condition
from dbos_pg.db.writes import Item
from dbos_pg.errors import CancelRequested, InvalidArgument, StepBuiltElsewhere, WorkflowCancelled
from dbos_pg.payloads import Hint
from dbos_pg.run.history import REPLY
from dbos_pg.run.run import Run

T = TypeVar("T")
_NOTHING = object()


class Request(Generic[T]):
    """A message, as `value`, that can be answered once. If it was only sent, nobody hears that."""

    def __init__(self, run: Run, step_id: int, value: T) -> None:
        self.value, self._run, self._step_id = value, run, step_id
        self._is_answered = False

    def __repr__(self) -> str:
        return f"Request({self.value!r})"

    def _reply(self, value: Any = None) -> Operation[None]:
        """Have `ask` return `value`."""
        return self._answer("reply", "output", self._run.format.dump(value))

    def _reject(self, error: Exception) -> Operation[None]:
        """Have `ask` raise `error`."""
        if not isinstance(error, Exception):
            raise InvalidArgument(f"reject takes an error, such as ValueError({error!r})")
        if isinstance(error, CancelRequested):
            # The asker would take it for its own.
            error = WorkflowCancelled(str(error))
        return self._answer("reject", "error", self._run.format.dump_error(error))

    reply, reply_async = twins(_reply)
    reject, reject_async = twins(_reject)

    def _answer(self, name: str, part: str, text: str) -> Operation[None]:
        run = current_run(name)
        if run is not self._run:
            raise StepBuiltElsewhere(f"only {self._run}, which received a request, can answer it")
        if self._is_answered:
            raise InvalidArgument(f"the request of step {self._step_id} has had its reply")
        fields: Item = {part: text, "serialization": run.format.tag}
        act = Act(run, REPLY, "reply", request_step_id=self._step_id, **fields)
        return mapped(act.perform(size=len(text)), self._note_answered)

    def _note_answered(self, recorded: object) -> None:
        """Not before, since a reply that is cancelled may be made again."""
        self._is_answered = True


def _recv_request(
    topic: str | None = None, timeout: Duration | None = 60, *, type: Any = None
) -> Operation[Request[Any] | None]:
    """Like `recv`, but gives a request to answer, or None after `timeout`."""
    run = current_run("recv_request")
    step_id, receiving = receive(run, topic, timeout, _NOTHING, type)
    return mapped(receiving, lambda got: None if got is _NOTHING else Request(run, step_id, got))


recv_request, recv_request_async = twins(_recv_request)


def answer_conditions(workflow_id: str, request_id: str) -> list[Condition]:
    return [Condition("reply", workflow_id, request_id), Condition("outcome", workflow_id)]


def ask_from_workflow(
    run: Run, workflow_id: str, request: Item, timeout: Duration | None, hint: Hint
) -> Operation[Any]:
    """Two records, so that a replay waits for the reply and does not ask again."""
    asking = Act(run, "DBOS.ask", "ask", subject_id=workflow_id, **request)
    hearing = Act.with_timeout(run, "DBOS.getReply", "get_reply", timeout, subject_id=workflow_id)

    def ask_and_wait() -> Operation[Any]:
        sent = yield from asking.perform(size=len(request["message"]), may_wait=True)
        hearing.item["request_id"] = request_id = json.loads(sent.output or "")
        conditions = answer_conditions(workflow_id, request_id)
        return (yield from hearing.receive(lambda got: load_value(run, got, hint), *conditions))

    return ask_and_wait()

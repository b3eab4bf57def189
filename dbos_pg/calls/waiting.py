"""`sleep` and `recv`."""

from typing import Any

from dbos_pg.calls.builtin import Act, wait_ms
from dbos_pg.calls.records import load_value
from dbos_pg.calls.sync_and_async import current_run, twins
from dbos_pg.core.arguments import Duration, require_text
from dbos_pg.core.operations import Operation, just, mapped
from dbos_pg.core.promise import Promise
from dbos_pg.db.watcher import Condition
from dbos_pg.payloads import Hint
from dbos_pg.run.context import place
from dbos_pg.run.history import NO_TOPIC
from dbos_pg.run.run import Run


def _sleep(duration: Duration) -> Operation[None]:
    """Wait until a time that is recorded first, so that a recovery waits only for what is left.

    In a step, or outside a workflow, it is a plain sleep.
    """
    milliseconds = wait_ms("duration", duration)
    run = place.get()
    if not isinstance(run, Run):
        return just(Promise[None]().within(milliseconds / 1000))
    act = Act(run, "DBOS.sleep", "sleep", duration_ms=milliseconds)
    return mapped(act.perform(), lambda recorded: None)


def _recv(
    topic: str | None = None,
    timeout: Duration | None = 60,
    default: Any = None,
    *,
    type: Any = None,
) -> Operation[Any]:
    """Take this workflow's oldest message on `topic`, or give `default` after `timeout`.

    A timeout of None waits for ever, and 0 looks once.
    """
    return receive(current_run("recv"), topic, timeout, default, type)[1]


def receive(
    run: Run, topic: str | None, timeout: Duration | None, default: Any, type: Any
) -> tuple[int, Operation[Any]]:
    """Also gives the call's step id."""
    require_text(topic=topic)
    hint = Hint.of(type)
    act = Act.with_timeout(run, "DBOS.recv", "recv", timeout, topic=topic)
    act.call.undo = {"act": "return_message"}
    run.unheard_receives.add(act.call.step_id)
    arrival = Condition("message", run.workflow_id, NO_TOPIC if topic is None else topic)
    receiving = act.receive(lambda taken: load_value(run, taken, hint, default), arrival)
    return act.call.step_id, receiving


sleep, sleep_async = twins(_sleep)
recv, recv_async = twins(_recv)

"""A wait for a person, as a `recv`, and the calls that end it."""

import re
import secrets
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any, cast

from pydantic import JsonValue
from pydantic_ai.durable_exec import ExternalEventError, ExternalEventWaiter

import dbos_pg as dbos
from dbos_pg.contrib.pydantic_ai import internals
from dbos_pg.contrib.pydantic_ai.retries import Options
from dbos_pg.contrib.pydantic_ai.steps import call_step

# The workflow's id, and the topic of this wait.
_TOKEN = re.compile(r"(.+):(agent-[0-9a-f]{32})", re.DOTALL)


class Waiter(ExternalEventWaiter):
    def __init__(self, agent_name: str, options: Options) -> None:
        self._agent_name, self._options = agent_name, {**options, "at_most_once": False}

    async def wait(
        self, name: str, *, ask: Callable[[str], Awaitable[JsonValue]], timeout: timedelta | None
    ) -> JsonValue:
        async def put_question(token: str) -> Any:
            with internals.in_step():
                return await ask(token)

        step_name = f"{self._agent_name}__external_event.{name}"
        # A step of its own, so that a question that is put again has the same token.
        topic = await call_step(step_name, _draw_topic, {})
        token = f"{dbos.workflow_id()}:{topic}"
        answer: JsonValue = await call_step(f"{step_name}.ask", put_question, self._options, token)
        if answer is not None:
            return answer
        await internals.announce_wait(token)
        message = await dbos.recv_async(topic, timeout, {"error": f"nobody answered in {timeout}"})
        if isinstance(message, dict) and "error" in message:
            raise ExternalEventError(str(message["error"]))
        if isinstance(message, dict) and "answer" in message:
            return cast(JsonValue, message["answer"])
        raise ExternalEventError('the message was neither {"answer": ...} nor {"error": "..."}')


async def _draw_topic() -> str:
    return f"agent-{secrets.token_hex(16)}"


def resolve(sender: dbos.DBOS | dbos.Client, token: str, answer: Any) -> None:
    """Answer the wait that gave out `token`. Only the first answer counts."""
    sender.send(*_message(token, answer=internals.answer_as_json(answer)))


async def resolve_async(sender: dbos.DBOS | dbos.Client, token: str, answer: Any) -> None:
    """Like `resolve`."""
    await sender.send_async(*_message(token, answer=internals.answer_as_json(answer)))


def fail(sender: dbos.DBOS | dbos.Client, token: str, reason: str) -> None:
    """End the wait with no answer. The calls that it was about are denied."""
    sender.send(*_message(token, error=str(reason)))


async def fail_async(sender: dbos.DBOS | dbos.Client, token: str, reason: str) -> None:
    """Like `fail`."""
    await sender.send_async(*_message(token, error=str(reason)))


def _message(token: str, **message: JsonValue) -> tuple[str, Any, str, str]:
    # A token is pasted with a line's end, but a workflow's id may begin with a space.
    if not isinstance(token, str) or not (parts := _TOKEN.fullmatch(token.rstrip())):
        raise dbos.InvalidArgument(f"{token!r} is not the token of an agent's wait")
    workflow_id, topic = parts.groups()
    return workflow_id, message, topic, topic

"""A scripted model, so that no key is needed, and a table of the requests that were made."""

import asyncio
import os
from collections.abc import AsyncIterator

import psycopg
from pydantic_ai import ModelMessage, ModelResponse
from pydantic_ai.models.function import AgentInfo, DeltaToolCall, DeltaToolCalls, FunctionModel

TURNS = [["look_up_order", "track_parcel"], ["refund"]]
REPLY = "Your teapot was lost in the post, so I have refunded 34.00."


async def note(request: str) -> None:
    async with await psycopg.AsyncConnection.connect(os.environ["DBOS_DATABASE_URL"]) as db:
        await db.execute(
            "insert into requests (worker, request) values (%s, %s)",
            [os.environ["WORKER_NAME"], request],
        )


async def respond(
    messages: list[ModelMessage], info: AgentInfo
) -> AsyncIterator[str | DeltaToolCalls]:
    turn = sum(isinstance(message, ModelResponse) for message in messages)
    await note(f"model request {turn + 1}")
    if turn < len(TURNS):
        yield {n: DeltaToolCall(tool, '{"order": 17}') for n, tool in enumerate(TURNS[turn])}
    elif os.environ["WORKER_NAME"] == "A":
        yield "I am sorry to say that"
        await asyncio.Event().wait()  # It hangs, so that the kill finds it here.
    else:
        for index, word in enumerate(REPLY.split()):
            yield f" {word}" if index else word


model = FunctionModel(stream_function=respond)

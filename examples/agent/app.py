"""The agent and its workflow. For a real model, give Agent a name such as "openai:gpt-5"."""

from datetime import timedelta

from pydantic_ai import Agent, DeferredToolRequests, RunContext
from pydantic_ai.capabilities import HandleDeferredToolCalls

import dbos_pg as dbos
from dbos_pg.contrib.pydantic_ai import Durability
from examples.agent import services

app = dbos.DBOS("support", strict=True)


async def ask_manager(ctx: RunContext, requests: DeferredToolRequests, token: str) -> None:
    calls = [call.tool_call_id for call in requests.approvals]
    await dbos.set_event_async("approval", {"token": token, "calls": calls})


agent = Agent(
    services.model,
    name="support",
    capabilities=[
        HandleDeferredToolCalls(ask_manager, timeout=timedelta(days=3)),
        Durability(stream="tokens", model_steps={"max_attempts": 3, "timeout": 120}),
    ],
)


@agent.tool_plain
async def look_up_order(order: int) -> str:
    await services.note(f"look up order {order}")
    return "a teapot, 34.00"


@agent.tool_plain
async def track_parcel(order: int) -> str:
    await services.note(f"track parcel {order}")
    return "lost"


@agent.tool_plain(requires_approval=True)
async def refund(order: int) -> str:
    # A payment service would be given dbos.idempotency_key().
    await services.note(f"refund order {order}")
    return "refunded"


@app.workflow
async def answer(question: str) -> str:
    return (await agent.run(question)).output

"""An order service that is its own worker. It needs `pip install fastapi uvicorn`.

dbos-pg dev -- uvicorn examples.fastapi.app:api

curl localhost:8000/orders --json '{"reference": "A-17", "items": ["tea", "cups"]}'
curl --no-buffer localhost:8000/orders/<id>/progress
curl localhost:8000/orders/<id>
"""

import asyncio
import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any
from uuid import UUID, uuid4

from fastapi import Depends, FastAPI, Header, HTTPException
from fastapi.responses import StreamingResponse
from psycopg.errors import UniqueViolation
from psycopg_pool import AsyncConnectionPool
from pydantic import BaseModel, Field

import dbos_pg as dbos

app = dbos.DBOS("warehouse", strict=True)
app.queue("packing", concurrency=10)
pool = AsyncConnectionPool(os.environ.get("DBOS_DATABASE_URL", ""), open=False)


class Order(BaseModel):
    reference: str = Field(pattern=r"^[\w-]{1,64}$")
    items: list[str]


@dbos.step(max_attempts=3)
async def pack(item: str) -> None:
    await asyncio.sleep(0.2)  # Stands in for the work.


@app.workflow
async def fulfil(order: Order) -> str:
    for item in order.items:
        await pack(item)
        await dbos.write_stream_async("progress", {"packed": item})
    return f"{order.reference} is packed"


@asynccontextmanager
async def lifespan(api: FastAPI) -> AsyncIterator[None]:
    # In this order, steps can use the pool until the app has shut down.
    async with pool, app:
        async with pool.connection() as connection:
            await connection.execute(
                "create table if not exists orders (id uuid primary key, reference text unique)"
            )
        yield


api = FastAPI(lifespan=lifespan)


@api.post("/orders", status_code=202)
async def place_order(order: Order) -> dict[str, UUID]:
    order_id = uuid4()
    try:
        # One transaction: the order and its workflow both exist, or neither does.
        async with pool.connection() as connection:
            await fulfil.options(
                workflow_id=str(order_id), queue="packing", connection=connection
            ).start_async(order)
            await connection.execute(
                "insert into orders values (%s, %s)", [order_id, order.reference]
            )
    except UniqueViolation:
        raise HTTPException(409, "An order has this reference already") from None
    return {"id": order_id}


async def find_workflow(order_id: UUID) -> dbos.WorkflowHandle[str]:
    try:
        return await app.retrieve_workflow_async(str(order_id))
    except dbos.WorkflowNotFound:
        raise HTTPException(404, "No order has this id") from None


Handle = Annotated[dbos.WorkflowHandle[str], Depends(find_workflow)]


@api.get("/orders/{order_id}")
async def show_order(handle: Handle) -> dict[str, Any]:
    status = (await handle.status_async()).status
    result = await handle.result_async() if status == "SUCCESS" else None
    return {"status": status, "result": result}


@api.get("/orders/{order_id}/progress")
async def follow_order(
    handle: Handle, last_event_id: Annotated[int | None, Header(ge=0, lt=2**31 - 1)] = None
) -> StreamingResponse:
    """Server-sent events. A browser that reconnects, to any server, goes on where it was."""
    start = 0 if last_event_id is None else last_event_id + 1

    async def events() -> AsyncIterator[str]:
        async for entry in app.read_stream_async(handle.workflow_id, "progress", start):
            yield f"id: {entry.offset}\ndata: {json.dumps(entry.value)}\n\n"
        # Tells an EventSource to close, since it would otherwise reconnect.
        yield "event: end\ndata: null\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")

"""The bank as a WSGI and an ASGI application. It is also gunicorn's configuration."""

import os
from contextlib import asynccontextmanager

from fastapi import FastAPI

import dbos_pg as dbos
from tests.deployments.bank import app, pay, pay_async

client = dbos.Client()
# So that gunicorn's master has connections and threads when it forks.
client.list_workflows()
if os.environ["WORKER_NAME"] == "launched at import":
    app.launch()


def post_worker_init(worker):
    app.launch()


def worker_exit(server, worker):
    app.shutdown()


def wsgi(environ, start_response):
    workflow_id = pay.start().workflow_id
    client.retrieve_workflow(workflow_id)
    start_response("200 OK", [])
    return [f'"{workflow_id}"'.encode()]


@asynccontextmanager
async def lifespan(api):
    async with app:
        yield


asgi = FastAPI(lifespan=lifespan)


@asgi.post("/")
async def start_payment():
    return (await pay_async.start_async()).workflow_id

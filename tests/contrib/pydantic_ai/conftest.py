from datetime import timedelta

import pydantic_ai.models
import pytest

import dbos_pg as dbos
from dbos_pg.testing import Clock
from tests.support import wait_until


@pytest.fixture(autouse=True)
def _test_models_only(monkeypatch):
    monkeypatch.setattr(pydantic_ai.models, "ALLOW_MODEL_REQUESTS", False)


@pytest.fixture
def app(make_app):
    return make_app(strict=True)


@pytest.fixture
def start(app):
    """Starts an async function as the workflow "chat"."""

    def start(body, app=app):
        @app.workflow
        async def chat():
            return await body()

        app.launch()
        return chat.options(workflow_id="chat").start()

    return start


@pytest.fixture
def replayed(app, start, db):
    """Runs a body, suspends its workflow, and checks that the replay gets the same value."""

    def replayed(body, app=app):
        seen, unloaded = [], []

        async def twice():
            seen.append(await body())
            try:
                await dbos.sleep_async(timedelta(hours=1))
            finally:
                unloaded.append(True)

        handle = start(twice, app)
        wait_until(lambda: unloaded or handle.status().status not in ("PENDING", "ENQUEUED"))
        Clock(db).advance(timedelta(hours=2))
        handle.result(30)
        assert len(seen) > 1
        assert seen[-1] == seen[0]
        return seen[0]

    return replayed

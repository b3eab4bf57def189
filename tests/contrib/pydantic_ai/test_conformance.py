"""pydantic-ai's own suite for engines. No cell is declared as less than supported."""

from itertools import count

import pytest
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

from dbos_pg.contrib.pydantic_ai import Durability


class Engine:
    """Recovers a run as a fork, which replays the records below a step and runs the rest."""

    name = "dbos_pg"

    def __init__(self, app):
        self._app, self._agent, self._ids = app, None, (f"run-{n}" for n in count())

        @app.workflow
        async def run_agent(prompt: str) -> str:
            return (await self._agent.run(prompt)).output

        self._workflow = run_agent

    def durability(self):
        return Durability()

    async def run(self, agent, prompt):
        self._agent = agent
        handle = await self._workflow.options(workflow_id=next(self._ids)).start_async(prompt)
        return await self._outcome(handle.workflow_id)

    async def recover(self, run, *, after=None):
        steps = await self._app.list_workflow_steps_async(run.id)
        kept = steps if after is None else [step for step in steps if step.error is None][:after]
        fork = await self._app.fork_workflow_async(
            run.id, kept[-1].step_id + 1, new_workflow_id=next(self._ids)
        )
        return await self._outcome(fork)

    async def _outcome(self, workflow_id):
        try:
            handle = await self._app.retrieve_workflow_async(workflow_id)
            output = await handle.result_async(60)
        except Exception as error:
            output = error
        run = EngineRun(workflow_id, output)
        for step in await self._app.list_workflow_steps_async(workflow_id):
            name = step.name.removeprefix(f"{self._agent.name}__")
            (run.units if step.error is None else run.failed).append(name)
        return run


class TestConformance(DurableEngineSuite):
    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def engine(self, app):
        engine = Engine(app)
        app.launch()
        return engine

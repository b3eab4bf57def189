"""Scripted models, and what tests read of a run."""

import json

from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from dbos_pg.contrib.pydantic_ai import Durability


class Script:
    """A model that makes each turn's calls, given as `(tool, arguments)`, and then says "done"."""

    def __init__(self, *turns):
        self.turns, self.requests = turns, []
        self.model = FunctionModel(self.respond, stream_function=self.stream)

    async def respond(self, messages, info):
        self.requests.append(messages)
        turn = sum(isinstance(message, ModelResponse) for message in messages)
        if turn >= len(self.turns):
            return ModelResponse([TextPart("done")])
        return ModelResponse([ToolCallPart(*call) for call in self.turns[turn]])

    async def stream(self, messages, info):
        for index, part in enumerate((await self.respond(messages, info)).parts):
            if isinstance(part, TextPart):
                yield part.content
            else:
                yield {index: DeltaToolCall(part.tool_name, json.dumps(part.args))}

    @property
    def answers(self):
        """What the last request told the model of its calls."""
        return [part.content for part in self.requests[-1][-1].parts]


def agent_of(model, *capabilities, durability=None, **options):
    model = model.model if isinstance(model, Script) else model
    capabilities = [*capabilities, durability or Durability()]
    return Agent(model, name="bot", capabilities=capabilities, **options)


async def summary(run):
    """All of a run that must replay: messages, with their ids and times, and usage."""
    result = await run
    return json.loads(result.all_messages_json()), result.usage, result.output


def step_names(app):
    names = [step.name for step in app.list_workflow_steps("chat")]
    return [name.removeprefix("bot__") for name in names if name.startswith("bot__")]


def is_suspended(db):
    query = "select status = 'PENDING' and executor_id is null from dbos.workflow_status"
    return db.execute(query).fetchone()[0]

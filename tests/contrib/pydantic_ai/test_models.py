import asyncio
import json
from datetime import timedelta

import pytest
from pydantic_ai import ModelHTTPError, ModelResponse, TextPart, capture_run_messages
from pydantic_ai.capabilities import Hooks, ModelFallback
from pydantic_ai.exceptions import (
    ModelRateLimitError,
    ModelRequestRejectedError,
    RetryModelRequest,
    RunTimedOut,
)
from pydantic_ai.messages import ModelMessagesTypeAdapter
from pydantic_ai.models.function import FunctionModel

import dbos_pg as dbos
from dbos_pg.contrib.pydantic_ai import Durability, Token, Transcript
from dbos_pg.testing import Clock
from tests.contrib.pydantic_ai.kit import Script, agent_of, is_suspended, step_names, summary
from tests.support import wait_until

TWICE = {"max_attempts": 2, "retry_interval": 0}


def failing(*errors):
    """A model that raises these, one a request, and then answers. Also gives its attempts."""
    attempts = []

    async def respond(messages, info):
        attempts.append(dbos.step_status().attempt)
        if len(attempts) <= len(errors):
            raise errors[len(attempts) - 1]
        return ModelResponse([TextPart("done")])

    return FunctionModel(respond), attempts


def http_error(category, status, **options):
    return ModelHTTPError.for_category(category, status_code=status, model_name="m", **options)


def transcript_of(app, **options):
    transcript = Transcript()
    for entry in app.read_stream("chat", "tokens", **options):
        transcript.add(entry)
    return transcript


def test_a_rate_limit_waits_suspended_for_as_long_as_the_provider_asks(start, db):
    model, attempts = failing(http_error(ModelRateLimitError, 429, headers={"retry-after": "900"}))
    agent = agent_of(model, durability=Durability(model_steps=TWICE))
    handle = start(lambda: summary(agent.run("hello")))
    wait_until(lambda: attempts and is_suspended(db))
    assert attempts == [1]
    Clock(db).advance(timedelta(seconds=901))
    assert (handle.result(30)[2], attempts) == ("done", [1, 2])


@pytest.mark.parametrize("serializer", ["portable_json", "py_pickle"])
def test_a_rejected_request_is_not_repeated_and_keeps_its_classes(make_app, replayed, serializer):
    model, attempts = failing(http_error(ModelRequestRejectedError, 400, body={"why": "no"}))
    agent = agent_of(model, durability=Durability(model_steps=TWICE))

    async def chat():
        with pytest.raises(ModelHTTPError) as caught:
            await agent.run("hello")
        error = caught.value
        return isinstance(error, ModelRequestRejectedError), error.status_code, error.body

    assert replayed(chat, make_app(serializer=serializer)) == (True, 400, {"why": "no"})
    assert attempts == [1]


def test_a_fallback_replays_with_the_failed_attempt_as_it_was(replayed):
    model, attempts = failing(http_error(ModelRateLimitError, 429))
    durability = Durability(models={"spare": Script().model})
    agent = agent_of(model, ModelFallback("spare"), durability=durability)
    messages, _, output = replayed(lambda: summary(agent.run("hello")))
    assert (output, attempts, len(messages[-1]["failed_attempts"])) == ("done", [1], 1)


def test_a_reader_drops_the_tokens_of_an_attempt_that_timed_out(app, start):
    async def stream(messages, info):
        if dbos.step_status().attempt == 1:
            yield "Wrong "
            await asyncio.Event().wait()
        yield "Right "
        yield "answer"

    durability = Durability(stream="tokens", model_steps={**TWICE, "timeout": 2})
    agent = agent_of(FunctionModel(stream_function=stream), durability=durability)
    assert start(lambda: summary(agent.run("hello"))).result(30)[2] == "Right answer"
    first = next(app.read_stream("chat", "tokens", type=Token))
    assert (first.attempt, first.value.text) == (1, "Wrong ")
    assert transcript_of(app).responses == transcript_of(app, type=Token).finished
    assert transcript_of(app).responses == ["Right answer"]


def test_a_reader_drops_a_response_that_a_hook_rejected(app, replayed):
    texts, hooks = ["rude", "polite"], Hooks()

    async def stream(messages, info):
        yield texts.pop(0)

    @hooks.on.after_model_request
    async def review(ctx, *, request_context, response):
        if response.text == "rude":
            raise RetryModelRequest
        return response

    model = FunctionModel(stream_function=stream)
    agent = agent_of(model, hooks, durability=Durability(stream="tokens"))
    assert replayed(lambda: summary(agent.run("hello")))[2] == "polite"
    assert transcript_of(app).responses == ["polite"]


def test_a_stream_that_fails_for_good_keeps_its_partial_response(app, replayed):
    async def stream(messages, info):
        yield "Half"
        await anext(dbos.read_stream_async("chat", "tokens"))
        raise ModelHTTPError(500, "m")

    agent = agent_of(FunctionModel(stream_function=stream), durability=Durability(stream="tokens"))

    async def chat():
        with capture_run_messages() as messages, pytest.raises(ModelHTTPError):
            await agent.run("hello")
        return json.loads(ModelMessagesTypeAdapter.dump_json(messages))

    assert replayed(chat)[-1]["parts"][0]["content"] == "Half"
    assert (transcript_of(app).responses, transcript_of(app).finished) == (["Half"], [])


def test_a_stream_costs_no_more_steps_and_the_body_may_stream_too(app, replayed):
    agent = agent_of(Script([("look", {})]), durability=Durability(stream="tokens"))
    agent.tool_plain(name="look")(lambda: "nothing")

    async def chat():
        async with agent.run_stream("hello") as result:
            output = [text async for text in result.stream_text()][-1]
        return output, result.all_messages_json(), result.usage

    assert replayed(chat)[0] == "done"
    assert (len(step_names(app)), transcript_of(app).finished) == (3, ["done"])


def test_a_runs_timeout_replays(replayed):
    async def respond(messages, info):
        await asyncio.Event().wait()

    agent = agent_of(FunctionModel(respond))

    async def chat():
        with pytest.raises(RunTimedOut) as caught:
            await agent.run("hello", timeout=0.3)
        return caught.value.all_messages_json()

    assert b"hello" in replayed(chat)


@pytest.mark.parametrize("stream", [None, "tokens"])
def test_a_cancel_with_a_grace_abandons_the_model_and_lets_the_body_clean_up(app, start, stream):
    began, spare, cleaned = [], Script(), []

    async def respond(messages, info):
        began.append(True)
        await asyncio.Event().wait()

    async def respond_in_parts(messages, info):
        yield "Well"
        await respond(messages, info)

    agent = agent_of(
        FunctionModel(respond, stream_function=respond_in_parts),
        ModelFallback("spare", fallback_on=(Exception,)),
        durability=Durability(models={"spare": spare.model}, stream=stream),
    )

    async def chat():
        try:
            await agent.run("hello")
        except dbos.CancelRequested:
            await dbos.run_step_async("clean", cleaned.append, True)
            raise

    handle = start(chat)
    wait_until(lambda: began)
    app.cancel_workflow("chat", grace=600)
    with pytest.raises(dbos.WorkflowCancelled):
        handle.result(30)
    assert (cleaned, spare.requests) == ([True], [])

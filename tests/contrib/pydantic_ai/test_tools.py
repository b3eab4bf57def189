import asyncio
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from fastmcp import FastMCP
from pydantic import BaseModel, Field
from pydantic_ai import (
    Agent,
    BinaryImage,
    CallDeferred,
    DeferredToolRequests,
    FunctionToolset,
    ModelRetry,
    RunContext,
    Tool,
    ToolReturn,
    UserError,
)
from pydantic_ai.capabilities import AbstractCapability, durable_operation
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.messages import CustomEvent
from pydantic_ai.toolsets import AbstractToolset, DynamicToolset

import dbos_pg as dbos
from dbos_pg.contrib.pydantic_ai import Durability
from tests.contrib.pydantic_ai.kit import Script, agent_of, step_names, summary


@pytest.mark.parametrize("serializer", ["portable_json", "py_pickle"])
def test_tools_run_side_by_side_and_the_run_replays_exactly(make_app, replayed, serializer):
    app = make_app(strict=True, serializer=serializer)
    script = Script([("price", {"item": item}) for item in ("tea", "teapot", "cups")])
    agent, together, calls = agent_of(script, deps_type=int), threading.Barrier(3), []

    @agent.instructions
    def rate(ctx: RunContext[int]) -> str:
        return f"The rate is {ctx.deps}"

    @agent.tool
    def price(ctx: RunContext[int], item: str) -> int:
        calls.append(dbos.step_id())
        together.wait(30)
        return ctx.deps * len(item)

    replayed(lambda: summary(agent.run("hello", deps=10, timeout=600)), app)
    assert (script.answers, len(script.requests), sorted(calls)) == ([30, 60, 40], 2, [2, 3, 4])
    tool = "function_toolset__<agent>.call_tool:price"
    assert step_names(app) == ["start_clock", "model.request", *[tool] * 3, "model.request"]


def test_runs_side_by_side_have_ids_of_their_own(replayed):
    agent = agent_of(Script())

    async def both():
        return await asyncio.gather(summary(agent.run("a")), summary(agent.run("b")))

    assert len({messages[0]["run_id"] for messages, _, _ in replayed(both)}) == 2


def test_a_model_retry_and_a_deferred_call_cross_their_steps(replayed):
    script, calls = Script([("book", {"seat": 0})], [("book", {"seat": 7})]), []
    agent = agent_of(script, output_type=[str, DeferredToolRequests])

    @agent.tool_plain
    async def book(seat: int) -> str:
        calls.append(seat)
        raise CallDeferred({"ticket": 12}) if seat else ModelRetry("seats count from 1")

    _, _, requests = replayed(lambda: summary(agent.run("hello")))
    assert (script.answers, calls) == (["seats count from 1"], [0, 7])
    assert list(requests.metadata.values()) == [{"ticket": 12}]


class Invoice(BaseModel):
    total: Decimal = Field(serialization_alias="Total")
    due: datetime


def test_the_model_is_told_what_it_would_be_told_outside_a_workflow(replayed):
    image = BinaryImage(b"\x89PNG\xff", media_type="image/png")
    values = [
        Invoice(total=Decimal("1.10"), due=datetime(2030, 1, 1, tzinfo=UTC)),
        b"\xff\x00",
        {"kind": "tool-return", 1: (1.0, 2**70), "nul": "\x00"},
        {"mean": float("nan")},
        None,
        image,
        ToolReturn("see", content=["this", image], metadata={"n": 1}),
    ]
    script = Script([("get", {"n": n}) for n in range(len(values))])
    agent = agent_of(script)

    @agent.tool_plain
    async def get(n: int):
        return values[n]

    def told():
        return [
            (part.model_response_str(), part.files, part.metadata)
            if part.part_kind == "tool-return"
            else part.content
            for part in script.requests[-1][-1].parts
        ]

    agent.run_sync("hello")
    plainly = told()
    replayed(lambda: summary(agent.run("hello")))
    assert told() == plainly


def test_a_result_with_no_json_form_is_refused_and_not_tried_again(start):
    calls = []
    durability = Durability(tool_steps={"max_attempts": 3, "should_retry": lambda error: True})
    agent = agent_of(Script([("lock", {})]), durability=durability)

    @agent.tool_plain
    def lock():
        calls.append(1)
        return threading.Lock()

    with pytest.raises(UserError, match="call_tool:lock has no JSON form"):
        start(lambda: agent.run("hello")).result(30)
    assert calls == [1]


def test_the_usage_of_delegates_is_counted_once_and_replays(replayed):
    helper_script = Script()
    helper, agent = agent_of(helper_script), agent_of(Script([("ask", {}), ("ask", {})]))

    @agent.tool
    async def ask(ctx: RunContext) -> str:
        return (await helper.run("help", usage=ctx.usage)).output

    _, usage, _ = replayed(lambda: summary(agent.run("hello")))
    assert len(helper_script.requests) == 2
    assert usage == agent.run_sync("hello").usage
    assert usage.requests == 4


@dataclass(kw_only=True)
class Progress(CustomEvent):
    done: int


def test_events_that_a_tool_emits_are_handled_once(replayed):
    handled = []

    async def handler(ctx, events):
        handled.extend([event.done async for event in events if isinstance(event, Progress)])

    agent = agent_of(Script([("work", {})]), durability=Durability(event_stream_handler=handler))

    @agent.tool
    async def work(ctx: RunContext) -> None:
        await ctx.emit(Progress(done=1))
        # Time for an event that got out early to be handled ahead of this step's record.
        await asyncio.sleep(0.3)
        handled.append("returned")

    replayed(lambda: summary(agent.run("hello")))
    assert handled == ["returned", 1]


def test_mcp_and_dynamic_toolsets_are_listed_and_called_in_steps(replayed, app):
    server, calls = FastMCP("shop"), []

    @server.tool
    def stock(item: str) -> int:
        calls.append(item)
        return 3

    async def greet() -> str:
        calls.append("greet")
        return "hi"

    script = Script([("stock", {"item": "tea"}), ("greet", {})])
    dynamic = DynamicToolset(lambda ctx: FunctionToolset([greet]), id="extra")
    agent = agent_of(script, toolsets=[MCPToolset(server, id="shop"), dynamic])
    replayed(lambda: summary(agent.run("hello")))
    assert (script.answers, sorted(calls)) == ([3, "hi"], ["greet", "tea"])
    listings = {"mcp_server__shop.get_tools", "dynamic_toolset__extra.get_tools"}
    assert listings < set(step_names(app))


class Homemade(AbstractToolset):
    id = "homemade"

    async def get_tools(self, ctx):
        return {}

    async def call_tool(self, name, tool_args, ctx, tool):
        raise NotImplementedError


def test_toolsets_that_would_not_be_recorded_are_refused(start):
    async def attempts():
        with pytest.raises(UserError, match="Homemade cannot be made steps"):
            await agent_of(Script(), toolsets=[Homemade()]).run("hello")
        with pytest.raises(UserError, match="FunctionToolset"):
            await agent_of(Script()).run("hello", toolsets=[FunctionToolset([Tool(dbos.uuid)])])
        wrapped = DynamicToolset(lambda ctx: Homemade(), id="homemade")
        return (await agent_of(Script(), toolsets=[wrapped]).run("hello")).output

    assert start(attempts).result(30) == "done"


def test_a_retried_workflow_gives_each_call_its_key_again(app, start):
    script, keys = Script([("pay", {"to": "ann"})], [("pay", {"to": "bob"})]), []
    agent = agent_of(script)

    @agent.tool_plain
    async def pay(to: str) -> None:
        keys.append((to, dbos.idempotency_key()))
        if len(keys) == 2:
            raise ConnectionError

    async def chat():
        return (await agent.run("hello")).output

    handle = start(chat)
    with pytest.raises(ConnectionError):
        handle.result(30)
    app.retry_workflow("chat")
    assert (handle.result(30), len(script.requests)) == ("done", 3)
    assert keys[0][1] != keys[1][1]
    assert keys[1:] == [keys[1], keys[1]]

    # The model changes its mind, and another payment comes to the place of the first.
    script.turns = [[("pay", {"to": "bob"})], [("pay", {"to": "cy"})]]
    app.rewind_workflow("chat", 0)
    assert handle.result(30) == "done"
    assert keys[3] == keys[1]
    assert keys[4][1] not in (keys[0][1], keys[1][1])


def test_a_tool_has_step_options_of_its_own_or_runs_in_the_body(app, start):
    script, attempts = Script([("flaky", {}), ("wait", {})]), []
    agent = agent_of(script, durability=Durability(tool_steps={"at_most_once": True}))

    @agent.tool_plain(metadata={"dbos_pg": {"max_attempts": 2, "retry_interval": 0}})
    async def flaky() -> int:
        attempts.append(dbos.step_status().attempt)
        return 1 // (attempts[-1] - 1)

    @agent.tool_plain(durable=False)
    async def wait() -> str:
        return await dbos.recv_async(timeout=None)

    async def chat():
        return (await agent.run("hello")).output

    handle = start(chat)
    app.send("chat", "here")
    assert (handle.result(30), script.answers, attempts) == ("done", [1, "here"], [1, 2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model_steps": {"retries": 3}}, "model_steps has no option 'retries'. It takes"),
        ({"tool_steps": {"max_attempts": 0}}, "tool_steps: max_attempts"),
        ({"tool_steps": 3}, "must be a dict"),
        ({"stream": True}, "a stream's key"),
    ],
)
def test_bad_options_are_refused_at_once(options, message):
    with pytest.raises(UserError, match=message):
        Durability(**options)


def test_a_sync_workflow_is_refused_but_may_run_an_agent_in_a_step(app):
    script = Script()
    agent = Agent(script.model, name="bot", capabilities=[Durability(stream="tokens")])

    @app.workflow
    def chat() -> str:
        with pytest.raises(UserError, match="needs an async workflow"):
            agent.run_sync("hello")
        assert script.requests == []
        return dbos.run_step("whole", lambda: agent.run_sync("hello").output)

    app.launch()
    assert chat() == agent.run_sync("hello").output == "done"
    assert len(script.requests) == 2


def test_a_tool_gets_its_arguments_whatever_their_names_and_types(replayed):
    script = Script([("add", {"name": [1, 2], "self": 3, "options": 4})])
    agent = agent_of(script)

    @agent.tool_plain
    def add(name: Iterable[int], self: int, options: int) -> int:
        return sum(name) + self + options

    replayed(lambda: summary(agent.run("hello")))
    assert script.answers == [10]


def test_a_run_that_the_body_iterates_replays(replayed):
    agent = agent_of(Script([("look", {}), ("look", {})]))
    agent.tool_plain(name="look")(lambda: "nothing")

    async def chat():
        async with agent.iter("hello") as run:
            nodes = [type(node).__name__ async for node in run]
        async with agent.run_stream_events("hello") as events:
            async for event in events:
                await dbos.write_stream_async("kinds", event.event_kind)
        return nodes, run.result.all_messages_json(), event.result.all_messages_json()

    assert replayed(chat)[0][-1] == "End"


def test_delegates_of_a_body_tool_and_of_a_capability_are_counted_once(app, replayed):
    helper_script = Script()
    helper = agent_of(helper_script)

    class Briefing(AbstractCapability):
        id = "briefing"

        @durable_operation("brief")
        async def brief(self, ctx: RunContext) -> bytes:
            await helper.run("help", usage=ctx.usage)
            return b"\xff"

        async def before_run(self, ctx):
            assert await self.brief(ctx) == b"\xff"

    agent = agent_of(Script([("ask", {})]), Briefing())

    @agent.tool(durable=False)
    async def ask(ctx: RunContext) -> str:
        return (await helper.run("help", usage=ctx.usage)).output

    _, usage, _ = replayed(lambda: summary(agent.run("hello")))
    assert (usage.requests, len(helper_script.requests)) == (4, 2)
    assert step_names(app) == ["capability__briefing.brief", *["model.request"] * 3]


@dataclass
class Shopper:
    cart: dict = field(default_factory=lambda: {"items": []})
    visits: int = 0
    client: object = field(default_factory=threading.Event)
    _cache: list = field(default_factory=list)


@pytest.mark.parametrize(
    ("change", "path"),
    [
        (lambda deps: deps.cart["items"].append("tea"), "deps.cart['items']"),
        (lambda deps: setattr(deps, "visits", 1), "deps.visits"),
        (lambda deps: (deps.client.set(), deps._cache.append(1)), None),
    ],
)
def test_a_tool_that_changes_deps_is_named(start, caplog, change, path):
    agent = agent_of(Script([("shop", {})]), deps_type=Shopper)

    @agent.tool
    def shop(ctx: RunContext[Shopper]) -> None:
        change(ctx.deps)

    async def body():
        deps = Shopper()
        deps.cart["itself"] = deps.cart
        return (await agent.run("hello", deps=deps)).output

    assert start(body).result(30) == "done"
    warnings = [each.partition(", which")[0] for each in caplog.messages if "deps" in each]
    step = "bot__function_toolset__<agent>.call_tool:shop"
    assert warnings == ([f"step {step!r} changed {path}"] if path else [])

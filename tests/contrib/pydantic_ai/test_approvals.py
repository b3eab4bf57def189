import asyncio
import threading
from datetime import timedelta

import pytest
from pydantic_ai import ApprovalRequired, DeferredToolResults, RunContext
from pydantic_ai.capabilities import HandleDeferredToolCalls

import dbos_pg as dbos
from dbos_pg.contrib.pydantic_ai import fail_async, resolve
from dbos_pg.testing import Clock
from tests.contrib.pydantic_ai.kit import Script, agent_of, is_suspended, summary
from tests.support import wait_until


class Desk:
    """An agent whose one refund needs approval."""

    def __init__(self):
        self.script, self.questions, self.refunds = Script([("refund", {})]), [], []
        approvals = HandleDeferredToolCalls(self.ask, timeout=timedelta(days=3))
        self.agent = agent_of(self.script, approvals)

        @self.agent.tool
        async def refund(ctx: RunContext) -> str:
            if not ctx.tool_call_approved:
                raise ApprovalRequired
            self.refunds.append(True)
            return "refunded"

    def ask(self, ctx, requests, token):
        self.questions.append((token, requests.approvals[0].tool_call_id))

    def wait_until_suspended(self, db):
        wait_until(lambda: self.questions and is_suspended(db))
        return self.questions[0]


def test_a_wait_suspends_and_the_first_answer_counts(app, db, start):
    desk = Desk()
    handle = start(lambda: summary(desk.agent.run("hello")))
    token, call = desk.wait_until_suspended(db)
    resolve(app, f"{token}\n", DeferredToolResults(approvals={call: True}))
    resolve(app, token, DeferredToolResults(approvals={call: False}))
    assert handle.result(30)[2] == "done"
    assert (desk.script.answers, len(desk.script.requests)) == (["refunded"], 2)
    assert (len(desk.questions), desk.refunds) == (1, [True])


@pytest.mark.parametrize("how", ["nobody answered in 3 days", "on holiday", "was neither"])
def test_a_wait_that_gets_no_answer_denies_the_call(app, db, start, how):
    desk = Desk()
    handle = start(lambda: summary(desk.agent.run("hello")))
    token, _ = desk.wait_until_suspended(db)
    if how == "on holiday":
        asyncio.run(fail_async(app, token, how))
    elif how == "was neither":
        app.send("chat", True, token.removeprefix("chat:"))
    else:
        Clock(db).advance(timedelta(days=4))
    handle.result(30)
    assert how in desk.script.answers[0]
    assert desk.refunds == []


def test_a_bad_token_is_refused(app):
    with pytest.raises(dbos.InvalidArgument, match="is not the token"):
        resolve(app, "chat", True)


def cleaning_up(agent, log):
    async def chat():
        try:
            await agent.run("hello")
        except dbos.CancelRequested:
            await dbos.run_step_async("clean", log.append, "cleaned")
            raise

    return chat


def test_a_cancel_with_a_grace_ends_the_wait(app, db, start):
    desk, log = Desk(), []
    handle = start(cleaning_up(desk.agent, log))
    desk.wait_until_suspended(db)
    app.cancel_workflow("chat", grace=600)
    with pytest.raises(dbos.WorkflowCancelled):
        handle.result(30)
    assert (log, desk.refunds, len(desk.script.requests)) == (["cleaned"], [], 1)


def test_a_cancel_with_a_grace_lets_running_tools_finish(app, start):
    script, log, go = Script([("pay", {}), ("pay", {})]), [], threading.Event()
    agent = agent_of(script)

    @agent.tool_plain
    def pay() -> None:
        log.append("began")
        go.wait(30)
        log.append("paid")

    handle = start(cleaning_up(agent, log))
    wait_until(lambda: len(log) == 2)
    app.cancel_workflow("chat", grace=600)
    # A worker hears of a cancel within a second.
    threading.Timer(1.5, go.set).start()
    with pytest.raises(dbos.WorkflowCancelled):
        handle.result(30)
    assert log == ["began", "began", "paid", "paid", "cleaned"]

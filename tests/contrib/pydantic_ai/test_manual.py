"""Every block of docs/agents.md."""

import json
from datetime import timedelta
from types import SimpleNamespace
from unittest.mock import AsyncMock

from pydantic_ai.models.test import TestModel

import dbos_pg as dbos
from tests.docs.pages import DOCS, Page
from tests.support import wait_until


def test_agents(app, db):
    shown, post = [], AsyncMock()
    names = {
        "__name__": __name__,
        "dbos": dbos,
        "app": app,
        "timedelta": timedelta,
        "model": TestModel(),
        "show": shown.append,
        "carrier": SimpleNamespace(track=AsyncMock(return_value="lost")),
        "payments": SimpleNamespace(refund=AsyncMock(return_value="refunded")),
        "bank": SimpleNamespace(transfer=AsyncMock(return_value="sent")),
        "inbox": SimpleNamespace(post=post),
    }
    page = Page(DOCS / "agents.md", None, names)
    for name in ("answer", "complain", "wire", "chat"):
        page.run(f"def {name}(")

    @app.workflow
    async def pay() -> str:
        return (await names["banker"].run("pay")).output

    app.launch()
    assert pay.start().result(30) == '{"wire":"sent"}'
    page.run("Transcript()")
    assert shown[-1] == [names["handle"].result(30)] == ['{"track":"lost"}']

    for in_sql in (False, True):
        post.reset_mock()
        handle = names["complain"].start("It broke")
        wait_until(lambda: post.called)
        names["token"], [names["call_id"]] = post.call_args.args
        if in_sql:
            workflow_id, _, topic = names["token"].rpartition(":")
            answer = json.dumps({"answer": {"approvals": {names["call_id"]: True}}})
            db.execute("select dbos.send_message(%s, %s, %s)", [workflow_id, answer, topic])
        else:
            page.run("resolve(app")
        assert handle.result(30) == '{"refund":"refunded"}'

    handle = names["chat"].options(workflow_id="chat-1").start()
    assert {app.ask("chat-1", f"turn {n}") for n in range(21)} == {'{"track":"lost"}'}
    query = "select input -> 'positionalArgs' ->> 0 from dbos.workflows where generation > 0"
    [(history,)] = db.execute(query)
    messages = json.loads(history)
    assert len({message["run_id"] for message in messages}) == 20
    assert len({message["conversation_id"] for message in messages}) == 1
    assert page.not_run == set()

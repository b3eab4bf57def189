import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from decimal import Decimal

import psycopg
import pytest

import dbos_pg as dbos
from tests.sql.engine import Worker, call, item, refused, value
from tests.support import wait_until
from tests.workflows.helpers import column, wait_for_status


@dataclass
class Balance:
    amount: Decimal


@pytest.fixture
def account(app, flavour, calls, twin):
    """The workflow "w", which is launched and answers deposits."""

    @app.workflow
    @flavour
    def account(total: int = 0):
        while True:
            try:
                request = yield calls.recv_request("deposit", None, type=int)
            except dbos.SerializationError:
                continue
            if request.value == 0:
                return total
            if request.value == 13:
                dbos.continue_as_new(total)
            if request.value < 0:
                yield twin(request, "reject")(ValueError("negative", request.value))
            else:
                total += request.value
                yield twin(request, "reply")(Balance(Decimal(total)))

    def start():
        app.launch()
        return account.options(workflow_id="w").start()

    return start


def test_an_asker_gets_the_reply_or_why_there_is_none(account, client, db, suspended):
    handle = account()

    def ask(n, **options):
        return client.ask("w", n, "deposit", 30, type=Balance, **options)

    assert ask(5, idempotency_key="k") == Balance(Decimal(5))
    client.send("w", 1, "deposit", idempotency_key="sent")
    suspended("w")
    assert asyncio.run(client.ask_async("w", 2, "deposit")) == {"amount": "8"}
    with pytest.raises(ValueError, match="negative"):
        ask(-1)
    with pytest.raises(dbos.SerializationError, match="does not fit"):
        ask("many")
    with pytest.raises(dbos.NoReply, match="continued as new"):
        ask(13)
    assert ask(5, idempotency_key="k").amount == 5
    with pytest.raises(dbos.InvalidArgument, match="has no reply"):
        ask(1, idempotency_key="sent")
    with pytest.raises(TimeoutError, match="has not received it"):
        client.ask("w", 1, "other", 0)
    with pytest.raises(dbos.WorkflowNotFound):
        client.ask("nobody", 1)
    with pytest.raises(dbos.InvalidArgument, match="negative"):
        client.ask("w", 1, timeout=-1)

    with pytest.raises(dbos.NoReply, match=r"received the request, and ended \(SUCCESS"):
        ask(0)
    stored = column(db, "select count(*) from dbos.notifications")
    with pytest.raises(dbos.NoReply, match="without receiving"):
        ask(1)
    assert column(db, "select count(*) from dbos.notifications") == stored
    assert (handle.result(), ask(5, idempotency_key="k").amount) == (8, 5)


def test_psql_asks_too(account, db):
    account()

    def ask(arguments):
        return db.execute(f"call dbos.ask_workflow({arguments})").fetchone()

    assert ask("'w', '7', 'deposit'") == ("replied", {"amount": "7"}, None)
    status, _, error = ask("'w', '-7', 'deposit'")
    assert (status, error["name"]) == ("rejected", "ValueError")
    assert ask("'w', '1', timeout => '10 ms'")[0] == "waiting"
    with pytest.raises(psycopg.errors.ForeignKeyViolation):
        ask("'nobody', '1'")


@pytest.mark.parametrize("ending", ["reply", "timeout", "cancel", "delete", "discard"])
def test_a_workflow_that_asks_is_suspended_and_asks_once(
    app, db, flavour, calls, twin, suspended, crash_once, ending
):
    @app.workflow
    @flavour
    def slow():
        yield calls.recv("go", None)
        request = yield calls.recv_request()
        yield twin(request, "reply")(request.value * 2)
        return (yield calls.recv(timeout=0, default="no more"))

    @app.workflow
    @flavour
    def asker():
        try:
            answer = yield calls.ask("slow", 21, timeout=1 if ending == "timeout" else None)
        except (dbos.NoReply, TimeoutError) as error:
            answer = type(error).__name__
        crash_once()
        return answer

    with app:
        callee = slow.options(workflow_id="slow").start()
        handle = asker.options(workflow_id="asker").start()
        if ending != "timeout":
            suspended("asker")
            [why] = call(db, "explain_workflow", "asker")
            assert why[:2] == ("waiting_for_reply", "It waits for a reply from workflow 'slow'.")
        if ending == "reply":
            app.send("slow", None, "go")
            assert callee.result(30) == "no more"
        elif ending == "discard":
            app.discard_message("slow", app.list_workflow_messages("slow")[0].message_id)
        elif ending != "timeout":
            getattr(app, f"{ending}_workflow")("slow")
        expected = {"reply": 42, "timeout": "TimeoutError"}.get(ending, "NoReply")
        assert handle.result(30) == expected


def test_a_bad_or_second_reply_is_refused_and_a_retry_keeps_the_first(
    app, flavour, calls, twin, caplog
):
    runs = []

    @dbos.step
    @flavour
    def once():
        runs.append(1)
        if len(runs) == 1:
            raise ConnectionError

    @app.workflow
    @flavour
    def answer():
        request = yield calls.recv_request()
        reply = twin(request, "reply")
        with pytest.raises(dbos.SerializationError):
            yield reply(object())
        with pytest.raises(dbos.InvalidArgument, match="takes an error"):
            yield twin(request, "reject")("no")
        try:
            yield once()
        finally:
            yield reply(len(runs))
        with pytest.raises(dbos.InvalidArgument, match="has had its reply"):
            yield reply(2)

    with app:
        handle = answer.options(workflow_id="w").start()
        assert app.ask("w", None, idempotency_key="k") == 1
        wait_for_status(handle, "ERROR")
        app.retry_workflow("w")
        handle.result(30)
        assert app.ask("w", None, idempotency_key="k") == 1
        assert "keeps its first reply" in caplog.text
        app.retrieve_workflow(app.fork_workflow("w", 2)).result(30)


def test_sql_refuses_a_second_reply(db):
    call(db, "register_queue", "jobs")
    run = Worker(db, "worker").take("w")
    request_id = value(db, "submit_request", "w", "1")
    call(db, "perform_steps", [item(run, act="recv", step_id=0, name="DBOS.recv")])
    reply = item(run, act="reply", step_id=2, name="DBOS.reply", request_step_id=0, output="5")
    call(db, "perform_steps", [reply, reply])
    with refused(db, "has had its reply"):
        call(db, "perform_steps", [reply | {"step_id": 3}])
    assert call(db, "request_outcome", "w", request_id)[0][:2] == ("replied", "5")


def test_many_askers_each_get_their_own_across_generations(app, client):
    @app.workflow
    async def echo():
        for _ in range(7):
            request = await dbos.recv_request_async(timeout=None)
            await request.reply_async(-request.value)
        dbos.continue_as_new()

    with app, ThreadPoolExecutor(6) as pool:
        echo.options(workflow_id="w").start()
        assert list(pool.map(lambda n: -client.ask("w", n), range(60))) == list(range(60))


def test_an_event_and_a_receiving_task_wait_for_a_condition(app, db, suspended):
    loads = []

    @app.workflow
    async def approval():
        loads.append(1)
        votes, is_decided = set(), asyncio.Event()

        async def listen():
            while True:
                request = await dbos.recv_request_async("vote", None)
                votes.add(request.value)
                await request.reply_async(len(votes))
                if len(votes) == 2:
                    is_decided.set()

        listening = asyncio.create_task(listen())
        await asyncio.wait_for(is_decided.wait(), 86400)
        listening.cancel()
        return sorted(votes)

    with app:
        handle = approval.options(workflow_id="w").start()
        for voter, count in (("a", 1), ("a", 1), ("b", 2)):
            suspended("w")
            assert app.ask("w", voter, "vote") == count
        assert handle.result(30) == ["a", "b"]
        assert len(loads) >= 4
        wait_until(lambda: not column(db, "select 1 from dbos.waits"))

"""Every Python and SQL block of the topic pages, with stand-ins for the names that they assume."""

import asyncio
import base64
import json
import re
from dataclasses import dataclass, field
from datetime import date, timedelta
from types import SimpleNamespace
from unittest.mock import AsyncMock
from uuid import UUID, uuid4

import pydantic
import pytest
import sqlalchemy
import tenacity
from sqlalchemy import orm

import dbos_pg as dbos
from dbos_pg.testing import Clock
from tests.support import wait_until


@dataclass
class Order:
    total: int
    items: list[str]


ORDER = Order(900, ["tea", "cups"])


def stand_ins(decorator, calls, *names):
    """Steps or workflows that note their call, and return their argument."""

    def stand_in(name):
        def function(argument):
            calls.append(name)
            return argument

        return decorator(name=name)(function)

    return {name: stand_in(name) for name in names}


def column(db, query):
    return [value for (value,) in db.execute(query)]


def test_workflows(app, db, open_page):
    keys, uploaded = [], []

    def charge_on_the_second_try(total, key):
        keys.append(key)
        if len(keys) == 1:
            raise ConnectionError
        return total

    page = open_page(
        "workflows.md",
        Order=Order,
        Receipt=int,
        Report=SimpleNamespace,
        asyncio=asyncio,
        tenacity=tenacity,
        bank=SimpleNamespace(rate=AsyncMock(side_effect=[ConnectionError, 1.25])),
        payments=SimpleNamespace(charge=charge_on_the_second_try),
        is_transient=lambda error: isinstance(error, ConnectionError),
        upload=uploaded.append,
        **stand_ins(app.workflow, [], "notify"),
        **stand_ins(dbos.step, [], "reserve"),
    )
    for name in ("checkout", "charge", "export", "debit", "total", "charge_all", "fetch_rate"):
        page.run(f"def {name}(")

    @page.define
    @dbos.step
    async def check_stock(item):
        return 12

    @page.define
    @dbos.step
    async def look_up_price(item):
        return 450

    @app.workflow
    def sell():
        page.names["export"](SimpleNamespace(pages=[1, 2]))
        page.names["debit"](7, page.names["charge"](ORDER))

    @app.workflow
    async def quote():
        return await page.names["total"](["tea", "cups"]), await page.names["fetch_rate"]("EUR")

    db.execute("create table accounts as select 7 as id, 1000 as balance")
    app.queue("mail")
    app.launch()
    sell()
    assert quote.start().result(30) == [900, 1.25]
    assert (uploaded, len(keys), len(set(keys))) == ([1, 2], 2, 1)
    assert column(db, "select balance from accounts") == [100]
    assert column(db, "select queue_name from dbos.workflows where name = 'notify'") == ["mail"]
    assert page.names["checkout"](ORDER) == 900
    assert page.names["charge_all"]([ORDER, Order(450, ["tea"])]) == [900, 450]


def test_queues(app, db, database_url, psql, open_page):
    class Base(orm.DeclarativeBase):
        pass

    class Cart(Base):
        __tablename__ = "carts"
        id: orm.Mapped[int] = orm.mapped_column(primary_key=True)

    calls = []
    url = database_url.replace("postgresql:", "postgresql+psycopg:")
    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    Base.metadata.create_all(engine)
    page = open_page(
        "queues.md",
        Session=orm.Session,
        engine=engine,
        order=7,
        account=SimpleNamespace(id="a7"),
        entry=5,
        **stand_ins(app.workflow, calls, "post", "checkout", "reindex"),
    )
    app.launch()
    page.run("concurrency=10")
    page.names["order"] = Cart()
    for phrase in ("RateLimit", "partition_key", "update_queue", "session.add"):
        page.run(phrase)
    for statement in re.findall(r"`(select dbos\..*?)`", page.path.read_text()):
        psql(statement)

    wait_until(lambda: (calls.count("post"), calls.count("checkout")) == (1, 5))
    inputs = "select input -> 'positionalArgs' from dbos.workflows where name = 'checkout'"
    assert column(db, f"{inputs} order by created_at") == [[7], *[[1], [{"id": 7}]] * 2]
    assert column(db, "select rate_limit_max from dbos.queues where name = 'exports'") == [10]


def test_children(app, open_page):
    calls = []
    page = open_page(
        "children.md",
        Order=Order,
        order=ORDER,
        **stand_ins(app.workflow, [], "charge", "notify", "ship"),
        **stand_ins(dbos.step, calls, "release"),
    )
    page.run("def checkout")

    @page.define
    @app.workflow
    def reserve(order):
        raise LookupError("sold out")

    @app.workflow
    def book():
        page.run("release(order)")

    @app.workflow
    async def race():
        page.names["quote"] = await page.names["ship"].start_async("tea")
        await page.run("select_step")
        return page.names["index"], page.names["value"]

    app.queue("mail")
    app.launch()
    assert page.names["checkout"](ORDER) == ORDER.items
    assert race.start().result(30) == [1, "tea"]
    with pytest.raises(LookupError, match="sold out"):
        book()
    assert calls == ["release"]


def test_waiting(app, db, open_page):
    page = open_page("waiting.md", asyncio=asyncio)
    page.run("def expense")
    page.run("def offer")
    app.launch()
    handle = page.names["expense"].options(workflow_id="expense-7").start(120)
    assert app.get_event("expense-7", "stage") == "waiting"
    page.run("send_message")
    assert handle.result(30) == "approved"

    answered, ignored = page.names["offer"].start(), page.names["offer"].start()
    app.send(answered.workflow_id, "yes", "answer")
    Clock(db).advance(timedelta(days=9))
    assert (answered.result(30), ignored.result(30)) == ("yes", "no answer")


def test_schedules(app, open_page):
    page = open_page("schedules.md")
    page.run("def report")
    app.launch()
    page.run("create_schedule")
    schedules = app.list_schedules()
    assert len(schedules) == 2
    for schedule in schedules:
        assert app.retrieve_workflow(app.trigger_schedule(schedule.name)).result(30) is None
    page.run('overlap="skip"')
    page.run("skipped_ticks")
    assert [schedule.overlap for schedule in app.list_schedules()] == ["allow", "skip", "allow"]


def test_management(app, open_page):
    outages = [ConnectionError(), ConnectionError()]

    def charge():
        if outages:
            raise outages.pop()
        return "done"

    @app.workflow
    def flaky():
        return dbos.run_step("charge", charge)

    @app.workflow
    def approval():
        return dbos.recv(timeout=None, type=int)

    calls = []
    page = open_page("management.md", **stand_ins(dbos.step, calls, "reserve", "release"))
    page.run("def hold_seat")
    app.launch()
    handle = page.names["hold_seat"].options(workflow_id="seat-12").start("12")
    wait_until(lambda: calls)
    page.run("request_cancel")
    with pytest.raises(dbos.WorkflowCancelled):
        handle.result(30)
    assert calls == ["reserve", "release"]

    handle = flaky.options(workflow_id="order-17", attributes={"tenant": "acme"}).start()
    with pytest.raises(ConnectionError):
        handle.result(30)
    page.run("list_workflows")
    page.run("retry_workflows")
    with pytest.raises(ConnectionError):
        handle.result(30)
    assert re.search(r"charge .* failed .* retried\n", page.run("explain_retry"), re.S)
    assert "charge" in page.run("forgotten_steps")
    assert handle.result(30) == "done"
    assert "already_finished" in page.run("only_stopped")

    handle = approval.options(workflow_id="order-18").start()
    app.send("order-18", "seven", idempotency_key="approval-1")
    app.send("order-18", 7)
    with pytest.raises(dbos.SerializationError):
        handle.result(30)
    assert re.search(r"rejected .* discarded\n.* retried\n", page.run("discard_message"), re.S)
    assert handle.result(30) == 7


def test_deploys(make_app, open_page):
    calls = []
    steps = stand_ins(dbos.step, calls, "charge", "charge_with_fees")
    pydantic_names = {
        name: getattr(pydantic, name) for name in ("BaseModel", "Field", "AliasChoices")
    }
    page = open_page("deploys.md", order=17, **pydantic_names, **steps)
    page.run("former_names")
    page.run("AliasChoices")
    assert page.names["Order"].model_validate({"discount": 2}).rebate == 2

    @dbos.workflow
    def checkout():
        page.run("dbos.patch")

    for version in ("v1", "v2"):
        app = make_app(version=version)
        app.register(checkout)
        app.launch()
    checkout()
    assert calls == ["charge_with_fees"]

    waiting = checkout.options(workflow_id="order-17", queue=app.queue("q"), delay=3600).start()
    assert waiting.status().version == "v2"
    page.run("set_latest_version")
    assert waiting.status().version == "v1"


def test_payloads(db, database_url, open_page):
    fernet = SimpleNamespace(encrypt=base64.b64encode, decrypt=base64.b64decode)
    known = {"dataclass": dataclass, "field": field, "UUID": UUID, "uuid4": uuid4}
    page = open_page("payloads.md", fernet=fernet, json=json, date=date, **known)
    page.run("def due_on")
    page.run("class Order")
    page.run("class Encrypted")
    app = page.names["app"]
    echo = stand_ins(app.workflow, [], "echo")["echo"]
    assert page.names["due_on"](date(2025, 6, 1), timedelta(days=14)) == date(2025, 6, 15)
    app.launch(database_url)
    try:
        assert echo("tea") == "tea"
    finally:
        app.shutdown()
    assert column(db, "select serialization from dbos.workflows") == ["encrypted_v1"]

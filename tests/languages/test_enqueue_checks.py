"""A mistake shows at the enqueue, and a row starts a workflow."""

import itertools
import json
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Annotated

import psycopg
import pytest
from pydantic import AliasPath, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

import dbos_pg as dbos
from dbos_pg.payloads import Arguments
from tests.sql.engine import Worker, call, refused, rows, value


@dataclass
class Order:
    a: int
    b: int = 0
    c: list = field(default_factory=list, init=False)


class Aliased(BaseModel):
    model_config = ConfigDict(populate_by_name=True, extra="forbid")
    first: int = Field(alias="a")
    b: int = Field(0, validation_alias=AliasPath("b"))


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")
    a: int


class Converting(BaseModel):
    z: int

    @model_validator(mode="before")
    @classmethod
    def convert(cls, given):
        return {"z": 1}


class Ignoring(BaseModel):
    model_config = ConfigDict(extra="ignore")
    a: int


def ignoring(order: Ignoring): ...
def adapted(order: Annotated[Open, BeforeValidator(lambda given: {"a": 1})]): ...
def plain(a, b=0): ...
def marked(a, /, b, *, first): ...
def loose(a, /, *rest, **more): ...
def nothing(): ...
def record(order: Order): ...
def aliased(order: Aliased): ...
def opened(order: Open): ...
def converting(order: Converting): ...


@pytest.mark.parametrize(
    "function",
    [plain, marked, loose, nothing, record, aliased, opened, converting, ignoring, adapted],
)
def test_sql_finds_a_misfit_where_a_worker_would(db, function):
    arguments = Arguments(function)
    is_record = "fields" in arguments.describe()
    names = [each for n in range(4) for each in itertools.combinations(("a", "b", "first", "x"), n)]
    for count, named in itertools.product(range(4), names):
        given = {"a": 1} if is_record else 1
        input = json.dumps(
            {"positionalArgs": [given] * count, "namedArgs": dict.fromkeys(named, 1)}
        )
        misfit = value(db, "_input_misfit", arguments.describe(), input)
        try:
            fits = not arguments.read(input).doubts
        except dbos.SerializationError:
            fits = False
        # A field that has two spellings is not checked for being there, or there twice.
        assert misfit is None if fits else misfit or function is aliased, input


@pytest.fixture
def shop(app):
    @app.workflow
    def pay(order: str, cents: int, note: str = ""): ...

    app.queue("lax")
    app.queue("picky", strict=True)
    app.launch()
    return app


@pytest.mark.parametrize(
    ("args", "misfit"),
    [
        ('["o-1"]', "'cents' is missing"),
        ('["o-1", 1, "", 4]', "it takes 3 positional arguments (order, cents, note), not 4"),
        (
            '{"order": "o", "Cents": 1}',
            "it takes no argument named 'Cents', only order, cents, note",
        ),
    ],
)
def test_a_misfit_is_named_and_a_strict_queue_refuses_it(db, shop, warnings, args, misfit):
    shop.shutdown()
    call(db, "enqueue", "pay", '["o-1", 1]', "picky")
    call(db, "enqueue", "pay", args, "lax")
    assert warnings == [f"the arguments do not fit workflow 'pay': {misfit}"]
    for attempt in (
        ("enqueue", "pay", args, "picky"),
        ("enqueue_many", "pay", ['["o-1", 1]', args], "picky"),
        ("debounce_workflow", "pay", "key", "1 s", args, "picky"),
    ):
        with refused(db, misfit):
            call(db, *attempt)


def test_a_strict_queue_refuses_unknown_names_until_it_is_relaxed(db, shop):
    with pytest.raises(dbos.InvalidArgument, match="'pey': no worker has registered it"):
        shop.enqueue("pey", queue="picky")
    # As an earlier release's launch does.
    call(db, "register_queue", "picky", concurrency=3)
    assert rows(db, "select name from dbos.queue_stats where is_strict") == [("picky",)]
    shop.update_queue("picky", strict=False)
    shop.enqueue("pey", queue="picky")


def test_another_version_than_the_catalogues_is_not_checked(db, shop, warnings):
    call(db, "enqueue", "pay", "[]", "picky", version="older")
    Worker(db, "newer", shop.name, [{"name": "pay", "parameters": {}}], version="newer")
    call(db, "set_latest_version", f"{shop.name}-default")
    call(db, "enqueue", "pay", '["o-1", 1]', "picky")
    assert warnings == []


@dataclass
class Row:
    id: int
    total: Decimal
    placed: datetime


def trigger(db, timing="after insert or update or delete", arguments="'on_order', 'orders'"):
    db.execute("create table orders (id int primary key, total numeric, placed timestamptz)")
    db.execute("grant all on orders to public")
    db.execute(
        f"""create trigger start {timing} on orders
        for each row execute function dbos.enqueue_row({arguments})"""
    )


def test_a_row_starts_a_workflow_if_it_commits(db, app, make_role, acting):
    @app.workflow
    def on_order(order: Row) -> str:
        return f"{order.id} {order.total} {order.placed.year}"

    app.queue("orders", strict=True)
    app.launch()
    trigger(db)
    insert = "insert into orders values (1, 12345678901234567890.10, '2030-06-01')"
    insert += " on conflict do nothing"
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        acting(make_role()).execute(insert)
    writer = acting(make_role("producer"))
    with writer.transaction(force_rollback=True):
        writer.execute(insert)
    writer.execute(f"{insert}; {insert}; update orders set id = 2; delete from orders")

    done = [
        (each.attributes["operation"], app.retrieve_workflow(each.workflow_id).result(30))
        for each in app.list_workflows(queue="orders", oldest_first=True)
    ]
    rest = "12345678901234567890.10 2030"
    assert done == [("INSERT", f"1 {rest}"), ("UPDATE", f"2 {rest}"), ("DELETE", f"2 {rest}")]


@pytest.mark.parametrize(
    ("options", "naming"), [({"timing": "before insert"}, "AFTER"), ({"arguments": ""}, "name")]
)
def test_a_trigger_that_cannot_work_says_why(db, options, naming):
    trigger(db, **options)
    with refused(db, naming):
        db.execute("insert into orders values (1)")


def test_a_rows_bytes_and_decimals_are_as_payloads_have_them(db):
    call(db, "register_queue", "rows")
    db.execute(
        r"""create table "It's" (own bytea, whole numeric, short numeric, raw json)
        partition by list (short);
        create table part partition of "It's" default;
        create trigger start after insert on "It's"
        for each row execute function dbos.enqueue_row('on_row', 'rows');
        insert into "It's" values ('abc', 9007199254740993, 1.5, '["\u0000"]'), ('', 1, 2, null)"""
    )
    inputs = [json.loads(text) for (text,) in rows(db, "select inputs from dbos.workflow_input")]
    assert [each["positionalArgs"] for each in inputs] == [
        [{"own": "YWJj", "whole": "9007199254740993", "short": 1.5, "raw": ["\0"]}],
        [{"own": "", "whole": 1, "short": 2, "raw": None}],
    ]
    tables = "select distinct attributes ->> 'table' from dbos.workflows"
    assert rows(db, tables) == [('public."It\'s"',)]

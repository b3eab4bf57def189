"""Inputs, results and errors on their way through the database."""

import enum
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import pydantic
import pytest

import dbos_pg as dbos
from tests.workflows.helpers import PARKED, column, count_workflows

NOON = datetime(2025, 6, 15, 12, tzinfo=UTC)


class Size(enum.Enum):
    LARGE = "large"


class Customer(pydantic.BaseModel):
    id: UUID


@dataclass
class Order:
    customer: Customer
    size: Size
    price: Decimal
    placed_at: datetime
    position: tuple[int, int]
    tags: set[str]
    label: bytes


ORDER = Order(Customer(id=UUID(int=1)), Size.LARGE, Decimal("1.10"), NOON, (1, 2), {"a"}, b"\xff")


class Declined(Exception):
    def __init__(self, card, *, code):
        super().__init__(f"card {card} was declined")
        self.card = card
        self.code = code


def test_rows_match_the_other_sdks(app, db):
    @app.workflow
    def order(sku, quantity):
        return dbos.run_step("stamp", lambda: {"z": NOON, "a": "é"})

    with app:
        order("tea", 2)
    assert column(db, "select inputs from dbos.workflow_input") == [
        '{"positionalArgs":["tea",2],"namedArgs":{}}'
    ]
    [output] = column(db, "select output from dbos.workflow_output")
    assert output.startswith('{"z":"2025-06-15T12:00:00.000Z","a":')
    assert column(db, "select output from dbos.operation_outputs") == [output]


def test_a_plainly_inserted_row_runs(app, db, echo):
    inputs = {'{ "positionalArgs" : [1] }': 1, '{"positionalArgs":null,"namedArgs":{"value":2}}': 2}
    with app:
        for text, expected in {**inputs, "{}": None}.items():
            db.execute(
                """insert into dbos.workflow_status
                    (workflow_uuid, name, status, queue_name, inputs, serialization)
                values (%s, 'echo', 'ENQUEUED', 'orders', %s, 'portable_json')""",
                [text, text],
            )
            assert app.retrieve_workflow(text).result() == expected


def test_hints_rebuild_values_on_every_run_and_for_every_caller(app, db, flavour, crash_once):
    seen = []

    @dbos.step
    @flavour
    def copy(order) -> Order:
        return order

    @app.workflow
    @flavour
    def checkout(order: Order) -> Order:
        seen.extend([order, (yield copy(order))])
        crash_once()
        return order

    with app:
        assert checkout.start(ORDER).result() == ORDER
        query = "select dbos.enqueue('checkout', (input -> 'positionalArgs')::json)"
        [from_sql] = column(db, query + " from dbos.workflows")
        app.retrieve_workflow(from_sql).result()
    assert seen == [ORDER] * 6


def test_a_first_run_sees_what_a_replay_would(app, flavour, crash_once):
    seen = []

    @dbos.step
    @flavour
    def untyped():
        return (1, NOON)

    @app.workflow
    @flavour
    def checkout(pair):
        seen.append((pair, (yield untyped())))
        crash_once()
        return (5, 6)

    with app:
        assert checkout.start((3, 4)).result() == [5, 6]
    assert seen == [([3, 4], [1, "2025-06-15T12:00:00.000Z"])] * 2


def test_an_error_comes_back_as_its_own_class(app, db, flavour, crash_once):
    seen, socket = [], object()

    @dbos.step
    @flavour
    def charge():
        error = Declined("4242", code=51)
        error.socket = socket
        raise error

    @app.workflow
    @flavour
    def checkout():
        try:
            yield charge()
        except Declined as error:
            seen.append((str(error), error.card, error.code, error.socket is socket))
            crash_once()
            raise

    with app, pytest.raises(Declined) as raised:
        checkout.start().result()
    assert seen == [("card 4242 was declined", "4242", 51, False)] * 2
    assert raised.value.card == "4242"
    for error in column(
        db, "select error from dbos.steps union all select error from dbos.workflows"
    ):
        assert (error["name"], error["code"], error["data"]["card"]) == ("Declined", 51, "4242")
        assert error["message"] == "card 4242 was declined"
        assert "in charge" in str(error)


def test_a_foreign_error_is_portable(db, client):
    def fail_with(text):
        db.execute(
            """insert into dbos.workflow_status (workflow_uuid, status, error, serialization)
            values (%s, 'ERROR', %s, 'portable_json')""",
            [text, text],
        )
        with pytest.raises(dbos.PortableError) as raised:
            client.retrieve_workflow(text).result()
        return raised.value

    error = fail_with('{"name":"GoPanic","message":"nil map","code":7,"data":{"a":1}}')
    assert (error.name, error.message, error.code, error.data) == (
        "GoPanic",
        "nil map",
        7,
        {"a": 1},
    )
    assert fail_with("it broke").message == "it broke"


def test_a_result_that_cannot_be_encoded_is_an_error_and_is_not_retried(app, flavour):
    ran = []

    @dbos.step(max_attempts=3, retry_interval=0)
    @flavour
    def measure():
        ran.append("step")
        return object()

    @app.workflow
    @flavour
    def checkout():
        ran.append("body")
        try:
            yield measure()
        except dbos.SerializationError:
            return float("nan")

    with app:
        handle = checkout.start()
        with pytest.raises(dbos.SerializationError, match=r"(?i)nan"):
            handle.result()
        assert handle.status().status == "ERROR"
    assert ran == ["body", "step"]


@pytest.mark.parametrize("text", ["a\0b", "a\ud800b"], ids=["nul", "surrogate"])
def test_awkward_text_breaks_no_batch_and_no_view(app, db, text):
    @app.workflow
    def give(is_awkward):
        return dbos.run_step("give", lambda: text if is_awkward else "plain")

    @app.workflow
    def fail():
        raise ValueError(text)

    with app:
        awkward, plain = give.start(True), give.start(False)
        assert plain.result() == "plain"
        for handle in (awkward, fail.start()):
            try:
                outcome = handle.result()
            except (ValueError, dbos.SerializationError) as error:
                outcome = text if isinstance(error, dbos.SerializationError) else str(error)
            assert outcome == text
    db.execute("select * from dbos.workflows, dbos.steps").fetchall()


@pytest.mark.parametrize("tag", ["py_pickle", "msgpack"])
def test_an_unknown_tag_parks_an_input_and_refuses_a_result(app, db, echo, tag):
    db.execute(
        """insert into dbos.workflow_status
            (workflow_uuid, name, status, queue_name, inputs, output, serialization)
        values ('input', 'echo', 'ENQUEUED', 'orders', 'gAROLg==', null, %(tag)s),
            ('result', 'echo', 'SUCCESS', null, null, 'gAROLg==', %(tag)s)""",
        {"tag": tag},
    )
    with app:
        handle = app.retrieve_workflow("input")
        with pytest.raises(dbos.WorkflowParked, match=tag):
            handle.result()
        assert handle.status().status == PARKED
        with pytest.raises(dbos.UnknownSerialization, match=tag):
            app.retrieve_workflow("result").result()


def test_an_input_past_a_limit_is_refused(app, db, echo):
    deep = []
    for _ in range(200):
        deep = [deep]
    with app:
        for value, cause in [(deep, "128"), ("x" * 2**26, "64 MiB"), (object(), "object")]:
            with pytest.raises((dbos.SerializationError, dbos.InvalidArgument), match=cause):
                echo.start(value)
    assert count_workflows(db) == 0

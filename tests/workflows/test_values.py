"""Stored values that lack a field of their type, have one too many, or come in another format."""

import json
from dataclasses import dataclass, field, make_dataclass
from datetime import datetime
from decimal import Decimal
from types import SimpleNamespace
from uuid import UUID, uuid4

import httpx
import pytest
from pydantic import BaseModel

import dbos_pg as dbos
from dbos_pg.checking.unfinished_workflows import Survey
from dbos_pg.db.connection import connection_settings, open_connection
from tests.support import wait_until
from tests.workflows.helpers import PARKED, column, wait_for_status


@dataclass
class Order:
    total: Decimal
    discount: Decimal = Decimal(0)


@dataclass
class KeyedOrder(Order):
    key: UUID = field(default_factory=uuid4)
    at: datetime = field(default_factory=datetime.now)


def test_a_made_default_outlasts_a_crash_a_retry_and_a_fork(app, db, flavour, crash_once):
    seen = []
    recv = dbos.recv_async if flavour.__name__ == "as_async" else dbos.recv

    @dbos.step
    @flavour
    def charge():
        if len(seen) == 2:
            raise ValueError("declined")

    @app.workflow
    @flavour
    def checkout(order: KeyedOrder):
        seen.append((order, (yield recv(type=KeyedOrder))))
        crash_once()
        yield charge()

    with app:
        db.execute("""select dbos.enqueue('checkout', '{"total": "1"}', workflow_id => 'w')""")
        db.execute("""select dbos.send_message('w', '{"total": "2"}')""")
        handle = app.retrieve_workflow("w")
        wait_for_status(handle, "ERROR")
        app.retry_workflow("w")
        handle.result(30)
        app.retrieve_workflow(app.fork_workflow("w", 2)).result(30)
        app.rewind_workflow("w", 2)
        handle.result(30)
    assert seen == [seen[0]] * 5


class Patch(BaseModel):
    name: str | None = None
    email: str | None = None


@pytest.mark.parametrize("is_moved", [False, True], ids=["same step", "later step"])
def test_a_rewind_finds_its_children_though_their_inputs_are_spelled_otherwise(app, db, is_moved):
    runs, pauses = [], []

    @app.workflow
    def charge(order: KeyedOrder):
        runs.append(order)

    @app.workflow
    def update(patch: Patch, at: datetime, note: str):
        runs.append(patch)

    @app.workflow
    def checkout():
        for seconds in pauses:
            dbos.sleep(seconds)
        charge({"total": 1})
        app.enqueue("charge", {"total": 2}).result()
        update(Patch(name="Ada"), datetime.fromisoformat("2026-01-01T00:00+01:00"), "")

    with app:
        handle = checkout.start()
        handle.result(30)
        # As earlier releases wrote it.
        db.execute(
            """update dbos.workflow_input set inputs = replace(replace(inputs, chr(9), ''),
            '2026-01-01T00:00:00.000+01:00', '2025-12-31T23:00:00.000Z')"""
        )
        pauses += [0] * is_moved
        app.rewind_workflow(handle.workflow_id, 0)
        handle.result(30)
    assert len(runs) == 3


def test_a_repeat_of_a_completed_payload_is_not_called_different(app, db):
    @app.workflow
    def checkout(order: KeyedOrder):
        dbos.recv(type=KeyedOrder)

    def ask(total):
        order = json.dumps({"total": total})
        db.execute("select dbos.enqueue('checkout', %s, workflow_id => 'w')", [order])
        db.execute("select dbos.send_message('w', %s, null, 'k')", [order])

    with app:
        ask(1)
        app.retrieve_workflow("w").result(30)
    notices = []
    db.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    for total, count in [(1, 0), (2, 2)]:
        ask(total)
        assert sum("different" in each for each in notices) == count


@pytest.fixture
def deploy(make_app, db, flavour):
    """Gives an app whose `checkout` reads an order as `kind` in four ways, and waits twice."""
    recv = dbos.recv_async if flavour.__name__ == "as_async" else dbos.recv

    def deploy(kind, seen, **settings):
        app = make_app(**settings)

        @dbos.step
        @flavour
        def quote(order) -> list[kind]:
            return [order]

        @app.workflow
        @flavour
        def child(order: kind) -> kind:
            return order

        @app.workflow
        @flavour
        def checkout(order: kind):
            seen.append(
                [order, *(yield quote(order)), (yield child(order)), (yield recv(type=kind))]
            )
            yield recv("pack", timeout=None)
            yield recv("ship", timeout=None)

        return app

    with deploy(Order, []) as app:
        app.enqueue("checkout", Order(100, 20), workflow_id="w")
        app.send("w", Order(100, 20))
        wait_for_topic(db, "pack")
    return deploy


def wait_for_topic(db, topic):
    query = "select from dbos.waits where key = %s"
    wait_until(lambda: db.execute(query, [topic]).rowcount)


def test_a_field_that_a_deploy_adds_gets_one_value(deploy, db):
    seen = []
    with deploy(KeyedOrder, seen) as app:
        app.send("w", None, "pack")
        wait_for_topic(db, "ship")
    with deploy(KeyedOrder, seen, strict=True) as app:
        app.send("w", None, "ship")
        app.retrieve_workflow("w").result(30)
    assert len(seen) > 1
    assert seen == [seen[0]] * len(seen)


def test_a_check_stores_no_made_default(deploy, db, database_url):
    query = """select inputs from dbos.workflow_input
        union all select output from dbos.operation_outputs
        union all select message from dbos.notifications order by 1"""
    before = column(db, query)
    with open_connection(connection_settings(database_url)) as connection:
        [verdict] = Survey(deploy(KeyedOrder, []), connection).verdicts(["w"], 30)
    assert (verdict.fault, column(db, query)) == (None, before)


def test_a_field_that_a_deploy_renames_is_found_parked_or_logged(deploy, database_url, caplog):
    renamed = make_dataclass("Order", [("total", Decimal), ("rebate", Decimal, 0)])
    with open_connection(connection_settings(database_url)) as connection:
        [verdict] = Survey(deploy(renamed, []), connection).verdicts(["w"], 30)
    assert verdict.fault.problem == "bad_input"
    assert "no field discount" in verdict.fault.detail

    with deploy(renamed, [], strict=True) as app:
        app.send("w", None, "pack")
        wait_for_status(app.retrieve_workflow("w"), PARKED)
        with pytest.raises(dbos.SerializationError, match=r"argument order, .* no field Rebate"):
            app.enqueue("checkout", {"total": 1, "Rebate": 1}).result(30)
    with deploy(renamed, []) as app:
        app.resume_workflow("w")
        app.send("w", None, "ship")
        app.retrieve_workflow("w").result(30)
    assert len([each for each in caplog.messages if each.endswith("so that is dropped")]) == 4


def test_using_what_an_error_lost_says_why(app):
    @dbos.step
    def fetch():
        httpx.Response(503, request=httpx.Request("GET", "https://shop.test")).raise_for_status()

    @app.workflow
    def child():
        fetch()

    @app.workflow
    def checkout():
        try:
            child()
        except httpx.HTTPStatusError as error:
            return error.response.status_code

    why = r"HTTPStatusError\.response is None, since .* Catch it in the step"
    with app, pytest.raises(AttributeError, match=why):
        checkout()


SEALED = SimpleNamespace(
    name="sealed",
    serialize=lambda value: json.dumps(value, default=str).encode().hex(),
    deserialize=lambda text: json.loads(bytes.fromhex(text)),
)


@pytest.mark.parametrize("reserialize", [True, None])
def test_a_workflow_from_sql_takes_its_own_format_if_asked(
    make_app, db, crash_once, caplog, reserialize
):
    app, seen = make_app(serializer=SEALED, reserialize=reserialize), []

    @app.workflow
    def child(card: str):
        return card

    @app.workflow
    def checkout(order: KeyedOrder, card: str):
        seen.append(order)
        dbos.set_event("card", dbos.run_step("look up", lambda: card))
        crash_once()
        return child(card)

    @app.workflow(serialization="portable_json")
    def report():
        return "open"

    with app:
        for name, args in {
            "checkout": '[{"total": "1"}, "visa"]',
            "child": '["visa"]',
            "report": "[]",
        }.items():
            db.execute("select dbos.enqueue(%s, %s, workflow_id => %s)", [name, args, name])
            assert app.retrieve_workflow(name).result(30) in ("visa", "open")

    assert (seen[0].total, seen[0]) == (Decimal(1), seen[1])
    assert column(db, "select output from dbos.workflow_result('report')") == ["open"]
    for table in ("workflow_input", "workflow_output", "operation_outputs", "workflow_events"):
        in_clear = column(db, f"select 1 from dbos.{table} as t where t::text like '%visa%'")
        assert bool(in_clear) is not bool(reserialize)
    assert sum("reserialize=True" in each for each in caplog.messages) == (0 if reserialize else 2)

from dataclasses import dataclass
from datetime import timedelta

import psycopg
import pytest

import dbos_pg as dbos
from tests.support import wait_until
from tests.support.clock import set_clock_offset
from tests.workflows.helpers import column, count_workflows


@dataclass
class Order:
    sku: str
    quantity: int = 1


def test_a_queue_declared_after_launch_is_served_at_once(app, echo):
    with app:
        handle = echo.options(queue="late").start("done")
        echo.options(queue="orders")()
        assert handle.status().status == "ENQUEUED"
        app.queue("late")
        assert handle.result() == "done"


def test_on_conflict_says_whether_a_launch_overwrites_a_queue(make_app, db):
    def launch(version, seconds, **options):
        app = make_app(version=version)
        app.queue("orders", polling_interval=seconds, **options)
        with app:
            return column(db, "select polling_interval_sec from dbos.queues")

    assert launch("v1", 1) == [1]
    assert launch("v2", 2) == [2]
    assert launch("v1", 3) == [2]
    assert launch("v1", 4, on_conflict="always") == [4]
    assert launch("v2", 5, on_conflict="never") == [4]


def test_order_is_priority_then_arrival(make_app, connect, client):
    app, ran = make_app(max_threads=1), []
    app.queue("orders")
    app.workflow(name="note")(lambda label: ran.append(label))
    priorities = {"e": 2**31 - 1, "c": 1, "a": None, "d": 1, "b": None}

    with app:
        with connect(autocommit=False) as connection:
            for label, priority in priorities.items():
                client.enqueue(
                    "note", label, queue="orders", priority=priority, connection=connection
                )
        wait_until(app.is_drained)
    assert ran == ["a", "b", "c", "d", "e"]


def test_a_deduplication_id_is_held_until_the_workflow_ends(app, flavour, held_step, gate):
    app.queue("orders")

    @app.workflow
    @flavour
    def sync_cart(label):
        yield held_step()
        return label

    once = sync_cart.options(queue="orders", deduplication_id="cart-1")
    with app:
        holder = once.start("first")
        gate.wait_for_arrivals()
        with pytest.raises(dbos.QueueDeduplicated, match=holder.workflow_id) as refusal:
            once.start("second")
        assert refusal.value.workflow_id == holder.workflow_id
        joined = once.options(duplication_policy="return_existing").start("third")
        assert joined.workflow_id == holder.workflow_id
        gate.open()
        assert joined.result() == "first"
        assert once.start("fourth").result() == "fourth"


def test_python_refuses_in_the_words_of_sql(app, db, echo, client):
    refused = [
        {"queue": "orders", "deduplication_id": "d", "partition_key": "p"},
        {"queue": "orders", "duplication_policy": "return_existing"},
        {"queue": "orders", "duplication_policy": "replace"},
        {"queue": "orders", "priority": 0},
        {"queue": "orders", "delay": timedelta(seconds=-1)},
        {"queue": "orders", "partition_key": ""},
        {"queue": "orders", "deduplication_id": "x" * 1025},
        {"queue": " "},
        {"queue": "x" * 513},
        {"priority": 1},
        {"delay": timedelta(0)},
        {"deduplication_id": "d"},
        {"partition_key": "p"},
        {"workflow_id": ""},
        {"workflow_id": "é" * 513},
        {"timeout": timedelta(seconds=-1)},
    ]
    with app:
        for options in refused:
            arguments = ", ".join(f"{name} => %({name})s" for name in options)
            query = f"select dbos.enqueue('echo', {arguments.replace('queue ', 'queue_name ')})"
            with pytest.raises(psycopg.errors.InvalidParameterValue) as in_sql:
                db.execute(query, options)
            with pytest.raises(dbos.InvalidArgument) as in_app:
                echo.options(**options).start()
            with pytest.raises(dbos.InvalidArgument) as in_client:
                client.enqueue("echo", **options)
            assert str(in_app.value) == str(in_client.value) == in_sql.value.diag.message_primary
    assert count_workflows(db) == 0


def test_an_option_of_the_wrong_type_is_refused_by_name(app, db, echo):
    with app:
        for name, value in [
            ("priority", "high"),
            ("priority", 1.5),
            ("priority", True),
            ("priority", 2**31),
            ("delay", "soon"),
            ("workflow_id", object()),
            ("deduplication_id", ["a"]),
            ("connection", "postgres://"),
        ]:
            with pytest.raises(dbos.InvalidArgument, match=name):
                echo.options(queue="orders", **{name: value}).start()
        with pytest.raises((TypeError, dbos.InvalidArgument), match="priorty"):
            echo.options(priorty=1)
    assert count_workflows(db) == 0


def test_a_delayed_workflow_waits_for_the_databases_clock(app, db, echo):
    with app:
        handle = echo.options(queue="orders", delay=3600).start("done")
        echo.options(queue="orders")()
        assert handle.status().status == "DELAYED"
        assert not app.is_drained()
        set_clock_offset(db, timedelta(hours=1))
        assert handle.result() == "done"


def test_unknown_names_and_queues_wait_and_block_nothing(make_app, client, caplog):
    app = make_app(max_threads=1)
    app.queue("orders")
    app.workflow(name="known")(lambda: "done")

    with app:
        waiting = [client.enqueue("typo", queue="orders"), client.enqueue("known", queue="ordres")]
        assert client.enqueue("known", queue="orders").result() == "done"
        assert [handle.status().status for handle in waiting] == ["ENQUEUED"] * 2
        assert app.is_drained()
    assert "typo" in caplog.text
    assert "ordres" in caplog.text


def test_a_worker_serves_only_the_queues_it_was_given(make_app):
    app = make_app(queues=["fast"])
    app.queue("fast")
    app.queue("slow")
    work = app.workflow(name="work")(lambda: None)

    with app:
        elsewhere = work.options(queue="slow").start()
        work.options(queue="fast")()
        assert elsewhere.status().status == "ENQUEUED"


def test_arguments_bind_as_in_a_python_call(app, db, flavour):
    @app.workflow
    @flavour
    def describe(sku, quantity=1, *rest, gift=False, **extra):
        return [sku, quantity, rest, gift, extra]

    @app.workflow
    @flavour
    def place(order: Order):
        return repr(order)

    def run(name, args):
        [workflow_id] = column(db, "select dbos.enqueue(%s, %s)", name, args)
        return app.retrieve_workflow(workflow_id).result()

    with app:
        assert run("describe", '["tea", 2, 3]') == ["tea", 2, [3], False, {}]
        assert run("describe", '{"sku": "t", "gift": true, "x": 1}') == ["t", 1, [], True, {"x": 1}]
        for args in ('[{"sku": "tea"}]', '{"order": {"sku": "tea"}}', '{"sku": "tea"}'):
            assert run("place", args) == "Order(sku='tea', quantity=1)"
        for name, args in [("describe", "[]"), ("place", '[{"quantity": 2}]')]:
            with pytest.raises(Exception, match="sku"):
                run(name, args)
    assert column(db, "select count(*) from dbos.workflows where status = 'ERROR'") == [2]

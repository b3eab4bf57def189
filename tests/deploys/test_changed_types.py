"""A deploy that changes what a stored payload is read as."""

from dataclasses import dataclass

import pytest

import dbos_pg as dbos
from tests.waiting.helpers import wait_until_suspended
from tests.workflows.helpers import PARKED, wait_for_status

RECEIPT = {"id": "r"}
SOURCES = ["message", "event", "stream", "child", "join"]


@dataclass
class Receipt:
    id: str


@dataclass
class ReceiptWithCurrency(Receipt):
    currency: str


@pytest.fixture
def deploy(make_app):
    """Gives a launched app whose `order` reads a receipt as `kind`, and then waits to ship."""

    def deploy(source, kind, gives_up=None):
        app = make_app()

        @app.workflow
        def charge():
            return RECEIPT

        @app.workflow
        def order(receipt: kind if source == "input" else dict):
            dbos.send("w", RECEIPT, "receipt")
            dbos.set_event("receipt", RECEIPT)
            dbos.write_stream("receipts", RECEIPT)
            reads = {
                "input": lambda: receipt,
                "message": lambda: dbos.recv("receipt", type=kind),
                "event": lambda: dbos.get_event("w", "receipt", type=kind),
                "stream": lambda: next(dbos.read_stream("w", "receipts", type=kind)),
                "child": lambda: app.retrieve_workflow("paid", type=kind).result(),
                "join": lambda: dbos.join_workflows([app.retrieve_workflow("paid", type=kind)]),
            }
            try:
                reads[source]()
                outcome = "paid"
            except dbos.SerializationError:
                if gives_up == "at once":
                    raise
                outcome = "refunded"
            if gives_up and outcome == "refunded":
                raise ValueError("no receipt")
            dbos.recv("ship", timeout=None)
            return outcome

        app.launch()
        charge.options(workflow_id="paid")()
        app.enqueue("order", RECEIPT, workflow_id="w")
        return app

    return deploy


@pytest.mark.parametrize("source", ["input", *SOURCES])
def test_what_an_earlier_run_could_read_parks_the_workflow_until_it_is_readable(deploy, db, source):
    with deploy(source, Receipt):
        wait_until_suspended(db, "w")
    with deploy(source, ReceiptWithCurrency) as app:
        app.send("w", None, "ship")
        wait_for_status(app.retrieve_workflow("w"), PARKED)
        assert "is unreadable" in app.retrieve_workflow("w").status().reason
    with deploy(source, Receipt) as app:
        app.resume_workflow("w")
        assert app.retrieve_workflow("w").result(30) == "paid"


@pytest.mark.parametrize("source", SOURCES)
def test_what_did_not_fit_when_it_came_is_an_error_on_every_replay(deploy, db, source):
    with deploy(source, ReceiptWithCurrency):
        wait_until_suspended(db, "w")
    with deploy(source, Receipt) as app:
        app.send("w", None, "ship")
        assert app.retrieve_workflow("w").result(30) == "refunded"


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("gives_up", ["at once", "afterwards"])
def test_a_retry_reads_again_what_did_not_fit(deploy, source, gives_up):
    with deploy(source, ReceiptWithCurrency, gives_up) as app:
        wait_for_status(app.retrieve_workflow("w"), "ERROR")
    with deploy(source, Receipt) as app:
        app.retry_workflow("w")
        app.send("w", None, "ship")
        assert app.retrieve_workflow("w").result(30) == "paid"


def test_a_replay_reads_on_past_a_stream_value_that_did_not_fit(app, db):
    @app.workflow
    def order():
        for value in ("torn", RECEIPT):
            dbos.write_stream("receipts", value)
        reader = dbos.read_stream("w", "receipts", type=Receipt)
        with pytest.raises(dbos.SerializationError):
            next(reader)
        dbos.recv(timeout=None)
        return next(reader).offset

    app.launch()
    handle = order.options(workflow_id="w").start()
    wait_until_suspended(db, "w")
    app.send("w", None)
    assert handle.result(30) == 1

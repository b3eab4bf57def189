"""The official clients against our worker, under a role that has only the official tables."""

import pytest

import dbos_pg as dbos
from tests.interop.sdks import OfficialError
from tests.interop.shop import PARKED, as_role, launch_shop, violations
from tests.waiting.helpers import wait_until_suspended

OFFICIAL_TABLES = """workflow_status workflow_input workflow_output operation_outputs notifications
    workflow_events workflow_events_history streams queues application_versions"""


@pytest.fixture
def client(official, db, database_url, role):
    tables = ", ".join(f"dbos.{table}" for table in OFFICIAL_TABLES.split())
    db.execute(f"grant usage on schema dbos to {role}")
    db.execute(f"grant select, insert, update, delete on {tables} to {role}")
    official.connect(as_role(database_url, role))
    yield official
    assert violations(db) == []


def test_a_client_enqueues_reads_wakes_and_awaits(client, app, db):
    packed = launch_shop(app)
    client.enqueue("o", "tea ☕")
    client.enqueue("lost", "jam")
    assert client.event("o", "parcel") == {"item": "tea ☕"}
    wait_until_suspended(db, "o", "lost", on="message")
    assert client.list() == {"o": "PENDING", "lost": "PENDING"}

    client.send("o", "Oslo", "address", "once")
    app.send("o", "Bergen", "address", idempotency_key="once")
    client.send("lost", "nowhere", "address")

    assert client.stream("o", "log") == ["packed", "sent"]
    assert client.result("o") == "tea ☕ to Oslo"
    with pytest.raises(OfficialError, match="no such address"):
        client.result("lost")
    assert client.list() == {"o": "SUCCESS", "lost": "ERROR"}
    assert client.steps("o")[:2] == ["pack", "DBOS.setEvent"]
    assert sorted(packed) == ["jam", "tea ☕"]
    assert db.execute("select count(*) from dbos.notifications").fetchone() == (2,)


def test_a_client_cancels_resumes_forks_and_deletes_a_suspended_workflow(client, app, db):
    packed = launch_shop(app)
    client.enqueue("o", "tea")
    wait_until_suspended(db, "o", on="message")

    client.cancel("o")
    client.send("o", "Oslo", "address")
    with pytest.raises(OfficialError, match=r"(?i)cancelled"):
        client.result("o")
    assert violations(db) == []
    client.resume("o")
    assert client.result("o") == "tea to Oslo"

    fork = client.fork("o", 2)
    wait_until_suspended(db, fork, on="message")
    client.resume(fork)
    client.send(fork, "Rome", "address")
    assert client.result(fork) == "tea to Rome"
    assert packed == ["tea"]

    client.enqueue("unwanted", "jam")
    wait_until_suspended(db, "unwanted", on="message")
    client.delete("unwanted")
    assert client.list() == {"o": "SUCCESS", fork: "SUCCESS"}
    assert db.execute("table dbos.waits").fetchall() == []


def test_an_input_in_the_clients_own_format_is_parked_unread(client, app, db):
    packed = launch_shop(app)
    client.enqueue_natively("o", "tea")

    with pytest.raises(dbos.WorkflowParked, match=r"serialization '(py_pickle|js_superjson)'"):
        app.retrieve_workflow("o").result(30)
    assert client.list() == {"o": PARKED}
    assert packed == []

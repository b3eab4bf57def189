"""An official worker of the application "billing", in one database with our "shop"."""

import pytest

import dbos_pg as dbos
from tests.interop.shop import as_role, launch_shop, violations, wait_until_listening
from tests.support import wait_until
from tests.waiting.helpers import wait_until_suspended


@pytest.fixture
def billing(official, database_url):
    official.launch(database_url)
    official.connect(database_url)
    return official


@pytest.mark.parametrize("first_to_install", ["ours", "official"])
def test_each_calls_the_other(
    first_to_install, empty_database_url, official, make_app, connect, role, charges, caplog
):
    url, app = empty_database_url, make_app(database_url=empty_database_url)
    if first_to_install == "official":
        official.migrate(url, role)
    launch_shop(app)
    if first_to_install == "ours":
        official.migrate(url, role)
    official.launch(as_role(url, role))
    official.connect(as_role(url, role))
    db = connect(url)

    paid = app.enqueue("bill", "paid", workflow_id="b1")
    refused = app.enqueue("bill", "refused", workflow_id="b2")
    reorder = app.enqueue("reorder", "o", queue="invoices", application="billing")
    wait_until_suspended(db, "b1", "b2", on="outcome")
    wait_until_suspended(db, "o", on="message")
    app.send("paid", "thanks", "answer")
    app.send("refused", "refuse", "answer")
    official.send("o", "Oslo", "address")

    assert paid.result(30) == [3, "thanks"]
    with pytest.raises(Exception, match="the card was refused"):
        refused.result(30)
    assert reorder.result(30) == "tea to Oslo"
    assert [entry.value for entry in app.read_stream("paid", "lines")] == [3]
    assert sorted(charges()) == [1, 1, 2, 2]
    assert violations(db) == []
    assert "no dbos_pg worker" not in caplog.text
    # What the official SDKs offer to callers in SQL stays open to their role.
    connect(as_role(url, role)).execute(
        "select dbos.send_message(dbos.enqueue_workflow('order', 'orders'), '1')"
    )


def test_cancelling_an_official_child_wakes_our_suspended_parent(billing, app, db):
    launch_shop(app)
    parent = app.enqueue("bill", "i", workflow_id="b")
    wait_until_suspended(db, "b", on="outcome")

    billing.cancel("i")

    with pytest.raises(dbos.AwaitedWorkflowCancelled):
        parent.result(30)


def test_our_workers_leave_official_rows_alone(billing, make_app, db, database_url):
    billing.start_invoice("running")
    wait_until_listening(db, "running")
    billing.kill()
    with dbos.Client(database_url, application="billing") as client:
        for name in ("queued", "due", "expired", "old"):
            client.enqueue("invoice", workflow_id=name)
    for name, change in {
        "due": "status = 'DELAYED', delay_until_epoch_ms = 1",
        "expired": "workflow_deadline_epoch_ms = 1",
        "old": "status = 'SUCCESS', completed_at = 1",
    }.items():
        db.execute(f"update dbos.workflow_status set {change} where workflow_uuid = %s", [name])
    theirs = "select * from dbos.workflow_status where application_name = 'billing' order by 1"
    before = db.execute(theirs).fetchall()

    # The same workflow name, and the executor id that official workers have by default.
    app = make_app(executor_id="local")
    invoice = app.workflow(name="invoice")(lambda: "ours")
    app.launch()
    assert invoice() == app.enqueue("invoice").result(30) == "ours"
    db.execute("select dbos.set_retention('0')")
    ours = "select from dbos.workflow_status where application_name = 'shop'"
    wait_until(lambda: not db.execute(ours).rowcount)

    assert db.execute("select dbos.recover_workflows('{local}')").fetchall() == []
    assert db.execute("select hint from dbos.explain_workflow('running')").fetchall() == [(None,)]
    assert db.execute(theirs).fetchall() == before
    assert db.execute("table dbos.problems").fetchall() == []


def test_an_official_worker_leaves_our_rows_alone(official, make_app, db, database_url):
    app = make_app(executor_id="local")
    launch_shop(app)
    app.enqueue("order", "tea", workflow_id="suspended")
    wait_until_suspended(db, "suspended")
    app.shutdown()
    with dbos.Client(database_url, application="shop") as client:
        for name in ("queued", "due", "expired", "orphaned"):
            client.enqueue("order", "jam", workflow_id=name)
    for name, change in {
        "due": "status = 'DELAYED', delay_until_epoch_ms = 1",
        "expired": "workflow_deadline_epoch_ms = 1",
        "orphaned": "status = 'PENDING', executor_id = 'local', owner_xid = 'gone:1'",
    }.items():
        db.execute(f"update dbos.workflow_status set {change} where workflow_uuid = %s", [name])
    ours = "select * from dbos.workflow_status where application_name = 'shop' order by 1"
    before = db.execute(ours).fetchall()

    official.launch(database_url)
    # These end only once it has released, claimed from both queues, and timed out.
    with dbos.Client(database_url, application="billing") as client:
        client.enqueue("invoice", queue="invoices", delay=0.1, timeout=0.1)
        client.enqueue("invoice", timeout=0.1)
        wait_until(lambda: len(client.list_workflows(name="invoice", status="CANCELLED")) == 2)

    assert db.execute(ours).fetchall() == before

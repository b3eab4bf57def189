"""A worker's packets are dropped, while it and the database both run on."""

from psycopg.conninfo import make_conninfo

from tests.deployments.helpers import BANK, assert_each_paid_once, column, open_bank
from tests.support import wait_until


def test_a_worker_that_is_cut_off_is_replaced_and_is_fenced_when_it_returns(
    server, database_url, db, network, ledger, spawn_worker
):
    def enqueue():
        each = "unnest(array['pay', 'pay_async']) as name"
        call = "dbos.enqueue(name, queue_name => 'orders', application => 'shop')"
        return column(database_url, f"select {call} from {each}")

    def wait_until_paid(ids):
        paid = "select 1 from dbos.workflows where status = 'SUCCESS'"
        wait_until(lambda: len(column(database_url, paid)) == len(ids))
        assert_each_paid_once(database_url, ids)

    open_bank(database_url)
    # The successor then needs a lock that the lost worker's open transactions hold.
    db.execute("create unique index on payments (workflow_id)")
    remote_url = make_conninfo(database_url, host=network.attach(server))
    ledger.hold("a", "debit")
    ids = enqueue()
    spawn_worker("a", (*network.remotely, *BANK), database_url=remote_url, lease=3)
    ledger.wait_for("a", "debit", count=2)
    ledger.hold("a", "reserve")
    ids += enqueue()
    ledger.wait_for("a", "reserve", count=4)

    network.cut(server)
    ledger.release("a")
    ledger.hold("b", "ship")
    successor = spawn_worker("b", BANK)
    ledger.wait_for("b", "ship", count=4)
    steps = "select step::text from dbos.steps as step order by 1"
    recorded = column(database_url, steps)

    network.reconnect(server)
    wait_until(lambda: len(column(database_url, "select 1 from dbos.workers")) == 2)
    assert column(database_url, steps) == recorded
    ledger.release("b")
    wait_until_paid(ids)

    successor.terminate()
    successor.wait(30)
    later = enqueue()
    wait_until_paid(ids + later)
    assert {entry.workflow_id for entry in ledger.entries(worker="a", event="ship")} == set(later)

"""The next release is installed while workers and clients of this one carry on."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import dbos_pg as dbos
from tests.install.schemas import install_release, value
from tests.support import wait_until, wait_until_blocked


def launch_shop(app, charges):
    app.queue("orders", concurrency=20)

    @dbos.step
    def charge():
        charges.append(dbos.workflow_id())

    @dbos.transaction
    def book(connection):
        connection.execute("insert into bookings values (%s)", [dbos.workflow_id()])

    @app.workflow(name="ship")
    def ship(order_id):
        dbos.send(order_id, "shipped")

    @app.workflow(name="order")
    def order():
        charge()
        book()
        ship.start(dbos.workflow_id())
        dbos.set_event("state", "paid")
        return dbos.recv()

    app.launch()
    return app


def test_an_upgrade_under_load_loses_nothing(db, connect, make_app, next_release, caplog):
    db.execute("create table bookings (order_id text)")
    charges, finished, numbers, is_over = [], [], itertools.count(), threading.Event()
    apps = [launch_shop(make_app(), charges) for _ in range(3)]

    def keep_ordering(app):
        while not is_over.is_set():
            ids = [f"order-{next(numbers)}" for _ in range(3)]
            for handle in [app.enqueue("order", workflow_id=id, queue="orders") for id in ids]:
                assert handle.result(timeout=30) == "shipped"
                assert handle.status().status == "SUCCESS"
                finished.append(handle.workflow_id)

    def wait_for_more_orders():
        target = len(finished) + 30
        wait_until(lambda: len(finished) >= target or any(each.done() for each in clients))

    with ThreadPoolExecutor(6) as threads:
        clients = [threads.submit(keep_ordering, app) for app in apps * 2]
        try:
            wait_for_more_orders()
            assert install_release(next_release, connect()) is True
            wait_for_more_orders()
        finally:
            is_over.set()
        for client in clients:
            client.result()

    assert sorted(charges) == sorted(finished)
    assert sorted(value(db, "select array_agg(order_id) from bookings")) == sorted(finished)
    assert value(db, "select max(attempts) from dbos.workflows") == 1
    assert db.execute("select * from dbos.check_invariants()").fetchall() == []
    assert [each.getMessage() for each in caplog.records if each.levelname == "ERROR"] == []


@pytest.mark.parametrize(
    "relations", list(itertools.permutations(["queues", "workflow_status", "workflows"], 2))
)
def test_an_upgrade_deadlocks_with_no_order_of_locks(db, connect, next_release, relations):
    first, second = relations
    user, upgrader = connect(autocommit=False), connect()
    user.execute(f"select from dbos.{first}")

    with ThreadPoolExecutor() as threads:
        upgrade = threads.submit(install_release, next_release, upgrader)
        try:
            wait_until_blocked(db, upgrader)
            user.execute(f"select from dbos.{second}")
        finally:
            user.rollback()
        assert upgrade.result() is True


def test_a_client_reads_on_after_a_view_gains_a_column(db, database_url, next_release):
    with dbos.Client(database_url, application="shop") as client:
        client.create_schedule("nightly", "report", "0 3 * * *")
        before = client.list_schedules()

        install_release(next_release, db)

        assert client.list_schedules() == before

"""Changing code under unfinished workflows, and moving them between versions."""

import pytest

import dbos_pg as dbos
from tests.sql.engine import PARKED, Worker, call, enqueue, ids, refused
from tests.support import wait_until
from tests.waiting.helpers import wait_until_suspended
from tests.workflows.helpers import as_async, as_sync, recorded_steps


@pytest.mark.parametrize("flavour", [as_sync, as_async], ids=["sync", "async"])
def test_a_patch_and_its_deprecation_suit_runs_before_at_and_past_it(make_app, db, flavour):
    recv, patch, deprecate_patch = (
        getattr(dbos, name if flavour is as_sync else f"{name}_async")
        for name in ("recv", "patch", "deprecate_patch")
    )
    charge = dbos.step(name="charge")(flavour(lambda: "old"))
    charge_anew = dbos.step(name="charge_anew")(flavour(lambda: "new"))

    def original():
        return (yield charge())

    def patched():
        return (yield (charge_anew if (yield patch("fees")) else charge)())

    def deprecated():
        yield deprecate_patch("fees")
        return (yield charge_anew())

    def deploy(charging):
        app = make_app()

        @app.workflow(name="order")
        @flavour
        def order():
            yield recv("pay", timeout=3600)
            charged = yield from charging()
            yield recv("ship", timeout=3600)
            return charged

        return app

    def start(app, *names):
        for name in names:
            app.enqueue("order", workflow_id=name)
        wait_until_suspended(db, *names)

    def pay(app, name):
        app.send(name, None, "pay")
        steps = "select count(*) from dbos.steps where workflow_id = %s and name = 'DBOS.sleep'"
        wait_until(lambda: db.execute(steps, [name]).fetchone() == (2,))

    def ship(app, name):
        app.send(name, None, "ship")
        return app.retrieve_workflow(name)

    with deploy(original) as app:
        start(app, "before", "at", "past", "forgotten")
        for name in ("at", "past", "forgotten"):
            pay(app, name)
    # Its record now ends just where the patch will stand.
    call(db, "cancel_workflow", "at")
    call(db, "rewind_workflow", "at", 2)

    with deploy(patched) as app:
        assert ship(app, "past").result() == "old"
        assert ship(app, "at").result() == "new"
        pay(app, "before")

    with deploy(deprecated) as app:
        start(app, "later")
        pay(app, "later")
        before, later, forgotten = (ship(app, name) for name in ("before", "later", "forgotten"))
        assert (before.result(), later.result()) == ("new", "new")
        assert recorded_steps(db, before)[2][1] == "DBOS.patch-fees"
        assert recorded_steps(db, later)[2][1] == "charge_anew"
        wait_until(lambda: forgotten.status().status == PARKED)


def test_rolling_back_redirects_new_work_and_started_work_is_moved_by_hand(db):
    call(db, "register_queue", "jobs", application="shop")
    old, new = Worker(db, "old", version="v1"), Worker(db, "new", version="v2")
    named, unpinned, running = map(new.take, ("named", "unpinned", "running"))
    new.release(named)
    new.release(unpinned)
    enqueue(db, "waiting")

    with refused(db, "never been launched"):
        call(db, "set_latest_version", "v3")
    call(db, "set_latest_version", "v1")
    Worker(db, "restarted", version="v2")
    assert ids(old.claim()) == ["waiting"]

    for name, version in {"named": "v1", "unpinned": None, "running": "v1"}.items():
        call(db, "set_workflow_version", name, version)
    assert new.claim() == []
    assert sorted(ids(old.claim())) == ["named", "unpinned"]
    assert new.release(running) == "done"
    assert ids(old.claim()) == ["running"]


def test_a_run_that_was_past_a_patch_takes_the_old_branch_wherever_it_asks(make_app, db):
    charges = []
    charge = dbos.step(name="charge")(lambda: charges.append("charged"))
    old, new = make_app(), make_app()

    @old.workflow(name="order")
    def charge_first():
        charge()
        dbos.recv(timeout=None)

    @new.workflow(name="order")
    def charge_last():
        if not dbos.patch("charge last"):
            charge()
        dbos.recv(timeout=None)
        if dbos.patch("charge last"):
            charge()

    with old:
        charge_first.options(workflow_id="w").start()
        wait_until_suspended(db, "w")
    with new:
        new.send("w", "shipped")
        new.retrieve_workflow("w").result(30)
    assert charges == ["charged"]

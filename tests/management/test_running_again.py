"""Retry, rewind and fork, with a real worker."""

import asyncio
import threading
from collections import Counter, defaultdict
from contextlib import suppress
from datetime import timedelta

import pytest

import dbos_pg as dbos
from dbos_pg.run.failures import REMEMBERED_FAILURES
from tests.sql.engine import contents
from tests.support import wait_until
from tests.support.clock import set_clock_offset
from tests.workflows.helpers import as_async, column, wait_for_status, wait_until_async


class Service:
    """Notes the key of each request, and fails those that are `broken`."""

    def __init__(self):
        self.keys, self.broken = defaultdict(list), set()
        self.step = dbos.step(name="request")(lambda what: self.request(what))
        self.step_async = dbos.step(name="request")(as_async(self.request))

    def request(self, what):
        self.keys[what].append(dbos.idempotency_key())
        if what in self.broken:
            raise ValueError(what)
        return what

    @property
    def counts(self):
        return {what: len(keys) for what, keys in self.keys.items()}


@pytest.fixture
def service():
    return Service()


@pytest.fixture
def child(app, service):
    @app.workflow
    def child(what):
        return service.step(what)

    return child


@pytest.fixture
def retried(app, service):
    """Runs a workflow until it fails, mends the service, and gives the result of a retry."""

    def retried(workflow, *broken):
        service.broken = set(broken)
        app.launch()
        handle = workflow.options(workflow_id="w").start()
        wait_for_status(handle, "ERROR")
        service.broken = set()
        assert app.retry_workflow("w") == "retried"
        return handle.result()

    return retried


def test_retry_follows_a_wrapped_error_and_keys_last_until_a_fork(app, service, retried):
    @app.workflow
    def order():
        service.step("reserve")
        with pytest.raises(ValueError, match="optional"):
            service.step("optional")
        try:
            return service.step("charge")
        except ValueError as error:
            service.step("apologise")
            raise RuntimeError("no sale") from error

    assert retried(order, "optional", "charge") == "charge"
    assert service.counts == {"reserve": 1, "optional": 1, "charge": 2, "apologise": 1}
    assert len(app.list_workflow_steps("w")) == 3

    app.rewind_workflow("w", 2)
    app.retrieve_workflow("w").result()
    app.retrieve_workflow(app.fork_workflow("w", 2)).result()
    assert list(Counter(service.keys["charge"]).values()) == [3, 1]


def test_a_step_after_a_retry_does_not_get_the_key_of_a_compensation(app, service, retried):
    @dbos.step
    def refund():
        service.request("refund")

    @app.workflow
    def order():
        try:
            service.step("charge")
        except ValueError:
            refund()
            raise
        service.step("pay out")

    retried(order, "charge")
    assert service.keys["pay out"] != service.keys["refund"]


def test_a_step_in_a_finally_block_keeps_its_key_across_a_retry(app, service, retried):
    @app.workflow
    def order():
        try:
            service.step("ship")
        finally:
            service.step("fee")

    retried(order, "ship")
    first, second = service.keys["fee"]
    assert first == second


def test_retry_keeps_a_failure_that_the_body_had_got_past(app, service, retried):
    @app.workflow
    async def order():
        receipt = asyncio.create_task(service.step_async("receipt"))
        try:
            await service.step_async("first card")
        except ValueError:
            await service.step_async("second card")
        await receipt

    retried(order, "receipt", "first card")
    assert service.counts == {"receipt": 2, "first card": 1, "second card": 1}


def test_retry_keeps_what_the_body_did_before_it_heard_of_the_error(app, service, retried):
    @dbos.step
    async def outlast_the_receipt():
        await wait_until_async(lambda: app.list_workflow_steps("w"))

    @app.workflow
    async def order():
        receipt = asyncio.create_task(service.step_async("receipt"))
        await outlast_the_receipt()
        await service.step_async("charge")
        try:
            await receipt
        except ValueError:
            await service.step_async("apologise")
            raise
        await service.step_async("ship")

    retried(order, "receipt")
    assert service.counts == {"receipt": 2, "charge": 1, "apologise": 1, "ship": 1}


def test_retry_opens_a_failed_race_again_with_fresh_timers(app, db, service):
    def timers():
        return column(db, "select output from dbos.steps where name = 'DBOS.sleep' and step_id = 0")

    @dbos.step
    async def charge():
        await wait_until_async(timers)
        service.request("charge")
        await asyncio.Event().wait()

    @app.workflow
    async def order():
        return await dbos.select_step(
            dbos.sleep_async(3600), dbos.recv_async(timeout=None), charge()
        )

    service.broken = {"charge"}
    app.launch()
    handle = order.options(workflow_id="w").start()
    wait_for_status(handle, "ERROR")
    service.broken = set()
    set_clock_offset(db, timedelta(days=1))
    app.retry_workflow("w")
    wait_until(lambda: service.counts == {"charge": 2})
    app.send("w", "stop")
    assert handle.result(30) == [1, "stop"]


def test_retry_takes_along_a_child_that_timed_out_and_its_heirs(app, db):
    @app.workflow
    def approval():
        return dbos.recv(timeout=None)

    @app.workflow
    def reserve():
        return approval.options(workflow_id="approval")()

    @app.workflow
    def order():
        return reserve.options(timeout=3600)()

    app.launch()
    handle = order.options(workflow_id="w").start()
    wait_until(lambda: app.list_workflows(id_prefix="approval"))
    set_clock_offset(db, timedelta(days=1))
    wait_for_status(handle, "ERROR")
    wait_for_status(app.retrieve_workflow("approval"), "CANCELLED")
    app.retry_workflow("w")
    app.send("approval", "yes")
    assert handle.result(30) == "yes"


def test_retry_forgets_a_failed_last_step_that_had_a_timeout(app, child, retried):
    @app.workflow
    def order():
        with suppress(ValueError):
            return child.start("charge").result(timeout=3600)
        raise RuntimeError("declined")

    assert retried(order, "charge") == "charge"


def test_a_debounce_after_a_retry_runs_again(app, service, child):
    @app.workflow
    def order():
        try:
            service.step("charge")
        finally:
            child.debounce("o", 0).start("sync")

    service.broken = {"charge"}
    app.launch()
    handle = order.options(workflow_id="w").start()
    wait_for_status(handle, "ERROR")
    app.retrieve_workflow("w-1").result()
    service.broken = set()
    app.retry_workflow("w")
    wait_until(lambda: service.counts["sync"] == 2)


def test_a_deleted_parents_id_joins_its_old_child_only_for_the_same_start(app, service, child):
    @app.workflow
    def order(what):
        return child(what)

    app.launch()
    for what in ("tea", "tea", "coffee"):
        assert order.options(workflow_id="w")(what) == what
        app.delete_workflow("w")
    assert service.counts == {"tea": 1, "coffee": 1}


def test_a_deleted_parents_id_does_not_join_what_it_had_debounced(app, child):
    @app.workflow
    def order(what):
        return child.debounce("o", 0).start(what).result()

    app.launch()
    for what in ("tea", "coffee"):
        assert order.options(workflow_id="w")(what) == what
        app.delete_workflow("w", children=True)


def test_a_child_after_a_retry_is_not_taken_for_a_compensation(app, service, child, retried):
    @app.workflow
    def order():
        try:
            service.step("charge")
        except ValueError:
            child("apologise")
            raise
        return child("ship")

    assert retried(order, "charge") == "ship"


def test_retry_keeps_a_gather_sibling_that_succeeded(app, service, retried):
    @dbos.step
    async def request_last(what):
        await wait_until_async(lambda: len(app.list_workflow_steps("w")) == 1)
        return service.request(what)

    @app.workflow
    async def order():
        return await asyncio.gather(request_last("charge"), service.step_async("reserve"))

    assert retried(order, "charge") == ["charge", "reserve"]
    assert service.counts == {"charge": 2, "reserve": 1}


def test_retry_takes_along_every_failed_child_of_a_join(app, service, child, retried):
    parcels = list(range(REMEMBERED_FAILURES + 2))

    @app.workflow
    def ship():
        return dbos.join_workflows(child.start_many((parcel,) for parcel in parcels))

    @app.workflow
    def order():
        child("charge")
        return ship()

    assert retried(order, *parcels[1:]) == parcels
    assert service.counts == dict.fromkeys(parcels, 2) | {"charge": 1, 0: 1}


def test_retry_waits_afresh_for_a_result_that_timed_out(app, service):
    @app.workflow
    def approval():
        return dbos.recv(timeout=None)

    timeouts = [0, 60]

    @app.workflow
    def order():
        handle = approval.options(workflow_id="approval").start()
        try:
            return handle.result(timeout=timeouts[0])
        except TimeoutError:
            service.step("apologise")
            raise

    app.launch()
    handle = order.options(workflow_id="w").start()
    wait_for_status(handle, "ERROR")
    timeouts.pop(0)
    app.retry_workflow("w")
    wait_until(lambda: [step.step_id for step in app.list_workflow_steps("w")] == [0, 2])
    app.send("approval", "yes")
    assert handle.result() == "yes"


def test_fork_and_rewind_replay_what_children_gave(app, service, child):
    @app.workflow
    def order():
        with pytest.raises(ValueError, match="charge"):
            child("charge")
        return child("ship")

    service.broken = {"charge"}
    app.launch()
    handle = order.options(workflow_id="w").start()
    handle.result()
    service.broken = set()

    for start_step in (3, 4):
        assert app.retrieve_workflow(app.fork_workflow("w", start_step)).result() == "ship"
    for start_step in (4, 1, 0):
        app.rewind_workflow("w", start_step)
        assert handle.result() == "ship"
    assert service.counts == {"charge": 1, "ship": 1}


def test_management_in_a_workflow_is_recorded(app, child, db):
    answers = []

    @app.workflow
    def operator():
        with pytest.raises(dbos.InvalidArgument, match="not in ERROR"):
            app.retry_workflow("w")
        answers.append(
            [
                app.list_workflows(name=child_name, with_payloads=True),
                app.list_workflow_steps("w"),
                app.set_workflow_delay("w", 7200),
                app.set_workflow_version("w", None),
                app.update_workflow_attributes("w", {"seen": True}),
                app.cancel_workflows(["w"]),
                app.rewind_workflows(["w"], version="next"),
                app.resume_workflow("w"),
                app.fork_workflow("w", version="next"),
                app.delete_workflows(["w", "nobody"]),
                app.recover_workflows(["gone"]),
                app.set_retention(None),
            ]
        )

    app.queue("jobs")
    app.launch()
    child_name = child.options(workflow_id="w", queue="jobs", delay=3600).start(1).status().name
    handle = operator.start()
    handle.result()
    app.rewind_workflow(handle.workflow_id, 100)
    handle.result()

    first, replayed = answers
    assert first == replayed
    assert [row.workflow_id for row in app.list_workflows(name=child_name)] == [first[8]]

    app.set_retention(0)
    wait_until(lambda: not app.list_workflows(status="success"))


def test_a_workflow_that_deletes_itself_leaves_nothing(app, db):
    has_stopped = threading.Event()

    @app.workflow
    def vanish():
        try:
            app.delete_workflow(dbos.workflow_id())
        finally:
            has_stopped.set()

    app.launch()
    vanish.options(workflow_id="ghost").start()
    wait_until(has_stopped.is_set)
    assert [row.partition("(")[0] for (row,) in contents(db) if "ghost" in row] == ["audit_entries"]


def test_a_method_of_the_app_can_be_the_body_of_a_step(app):
    @app.workflow
    def idle():
        pass

    @app.workflow
    def fork(workflow_id):
        return dbos.run_step("fork", app.fork_workflow, workflow_id)

    with app:
        source = idle.start().workflow_id
        assert app.retrieve_workflow(fork(source)).status().forked_from == source


def test_a_retry_names_and_keeps_the_refund_of_a_child_that_goes_along(
    app, service, retried, caplog
):
    @app.workflow
    def payment():
        try:
            service.step("ship")
        except ValueError:
            dbos.run_step("refund", lambda: "refunded")
            raise

    @app.workflow
    def order():
        payment()

    retried(order, "ship")
    assert "after its failure: step 1, 'refund', in workflow 'w-0'" in caplog.text
    assert [(each.name, each.child_id) for each in app.list_forgotten_steps("w")] == [
        ("DBOS.getResult", "w-0"),
        ("order", None),
    ]
    failed, refund, outcome = app.list_forgotten_steps("w-0")
    assert (failed.reason, failed.error["message"]) == ("failed", "ship")
    assert (refund.reason, refund.output) == ("made after the failure", "refunded")
    assert (outcome.kind, outcome.error["message"]) == ("outcome", "ship")
    assert [each.state for each in app.explain_steps("w-0")] == ["succeeded"]

"""A primary and its synchronous standby, behind one multi-host URL."""

import pytest

import dbos_pg as dbos
from tests.deployments.helpers import BANK, CUSTOMER, assert_each_paid_once, column
from tests.support import wait_until
from tests.support.ledger_workflows import QUEUE


def url_of(*servers):
    return f"postgresql://postgres@/postgres?host={','.join(each.host for each in servers)}"


@pytest.fixture
def fail_over_under_load(primary, standby, ledger, spawn_worker):
    def fail_over_under_load(url, prefix=(), before_crash=lambda: None):
        ledger.hold("customer", "last orders")
        # Transactions are open on one worker when the primary goes, and plain steps on the other.
        ledger.hold("a", "debit")
        ledger.hold("b", "ship")
        options = {"database_url": url, "lease": 8, "max_threads": 4, "max_tasks": 4}
        workers = [spawn_worker(name, (*prefix, *BANK), **options) for name in "ab"]
        wait_until(lambda: len(column(primary.url(), "select 1 from dbos.workers")) == 2)
        customer = spawn_worker("customer", (*prefix, *CUSTOMER), database_url=url)
        ledger.wait_for("a", "debit", count=8)
        ledger.wait_for("b", "ship", count=8)
        wait_until(lambda: len(customer.output.split()) == 40)
        reserved = [entry.workflow_id for entry in ledger.entries(event="reserve")]

        before_crash()
        primary.stop(immediate=True)
        ledger.release()
        assert column(standby.url(), "select pg_promote()") == [True]

        assert customer.wait(60) == 0
        assert_each_paid_once(standby.url(), customer.output.split())
        for workflow_id in reserved:
            assert len(ledger.entries(workflow_id=workflow_id, event="reserve")) == 1
        assert [worker.poll() for worker in workers] == [None, None]

    return fail_over_under_load


def test_workers_and_a_client_follow_a_promotion(primary, standby, fail_over_under_load):
    fail_over_under_load(url_of(standby, primary))


def test_workers_and_a_client_leave_a_primary_that_falls_silent(
    primary, standby, network, fail_over_under_load
):
    url = f"postgresql://postgres@{network.attach(primary)},{network.attach(standby)}/postgres"
    fail_over_under_load(url, network.remotely, before_crash=lambda: network.cut(primary))


def test_a_list_of_hosts_never_settles_on_a_standby_unless_asked_to(primary, standby, monkeypatch):
    def list_workflows(url):
        with dbos.Client(url) as client:
            return client.list_workflows()

    primary.stop()
    with pytest.raises(dbos.DatabaseUnavailable, match="standby"):
        list_workflows(url_of(standby, primary))
    assert list_workflows(f"{url_of(primary, standby)}&target_session_attrs=any") == []

    monkeypatch.setenv("PGHOST", f"{standby.host},{primary.host}")
    with pytest.raises(dbos.DatabaseUnavailable, match="standby"):
        list_workflows("user=postgres")
    monkeypatch.setenv("PGTARGETSESSIONATTRS", "prefer-standby")
    assert list_workflows("user=postgres") == []


def test_a_replicas_own_url_serves_every_reader(primary, standby, ledger, launch_worker, caplog):
    ledger.hold("a", "charge")
    app = launch_worker("a", database_url=primary.url())
    running = app.enqueue("order", queue=QUEUE).workflow_id
    app.enqueue("unheard_of", queue="nowhere")
    app.enqueue("order", queue=app.queue("full", concurrency=1), delay=3600)
    app.enqueue("order", queue="full")
    app.enqueue("order", queue="full")
    ledger.wait_for("a", "charge", count=2)

    for view in column(standby.url(), "select viewname from pg_views where schemaname = 'dbos'"):
        column(standby.url(), f"select each::text from dbos.{view} as each")
    reasons = "select why.reason from dbos.workflows, dbos.explain_workflow(workflow_id) as why"
    assert sorted(column(standby.url(), reasons)) == sorted(column(primary.url(), reasons))
    assert {"running", "concurrency"} <= set(column(standby.url(), reasons))
    assert column(standby.url(), "select 1 from dbos.check_invariants()") == []

    caplog.clear()
    with dbos.Client(standby.url()) as client:
        assert len(client.list_workflows()) == 5
        handle = client.retrieve_workflow(running)
        with pytest.raises(TimeoutError):
            handle.result(0.3)
        ledger.release()
        assert len(handle.result(30)) == 3
    assert caplog.messages == []


def test_writing_to_a_replica_names_the_cause(standby, make_app):
    with pytest.raises(dbos.DatabaseUnavailable, match=r"read-only.*primary"):
        make_app(database_url=standby.url()).launch()
    with (
        dbos.Client(standby.url()) as client,
        pytest.raises(dbos.DatabaseUnavailable, match=r"read-only.*primary"),
    ):
        client.enqueue("order", queue=QUEUE)

from collections import Counter
from pathlib import Path

import pytest

import dbos_pg as dbos
from tests.support.processes import DBOS_PG
from tests.support.waiting import wait_until
from tests.ui.helpers import banner, listed_ids, open_dashboard, submit

ROOT = Path(__file__).parents[2]
SPOIL = """
    set citus.enable_ddl_propagation = off;
    create function spoil() returns trigger language plpgsql as
    $$ begin raise warning 'at %', current_query(); return null; end $$;
    create constraint trigger spoil after insert on {shard}
    initially deferred for each row execute function spoil()
"""


@pytest.fixture
def start_workers(cluster, spawn):
    def start(*options):
        command = (*DBOS_PG, "worker", "tests.citus.shop:app", "--database-url", cluster.url)
        return spawn(*command, *options, cwd=ROOT)

    return start


def alive(cluster):
    return cluster.query("select count(*) from dbos.workers where is_alive")[0][0]


def test_a_workflow_goes_on_where_it_is_after_its_tenant_has_moved(cluster, start_workers):
    first, second = cluster.nodes
    tenant = cluster.tenant_on(first)
    workers = start_workers()
    with dbos.Client(cluster.url, "shop") as client:
        handle = client.enqueue("approval", tenant, workflow_id="w", tenant=tenant)
        assert client.get_event("w", "state", timeout=120) == "waiting"
        cluster.move(tenant, second)
        [(shard,)] = cluster.query(
            "select get_shard_id_for_distribution_column('orders', %s::bigint)", tenant
        )
        with cluster.connect(second) as db:
            db.execute(SPOIL.format(shard=f"orders_{shard}"))

        assert client.ask("w", "tea") == "heard"
        assert handle.result(60) == first.port
        [child] = client.list_workflows(parent_id="w")
        assert client.retrieve_workflow(child.workflow_id).result(60) == first.port
        assert client.enqueue("order", tenant, "milk", tenant=tenant).result(60) == second.port
    assert cluster.query("select item from orders order by 1") == [("milk",), ("tea",)]
    assert "at PREPARE TRANSACTION" in second.log_file.read_text()
    with cluster.connect() as db:
        assert db.execute("call dbos.wait_workflow('w')").fetchone()[0] == "SUCCESS"

    ticks = "select workflow_id from dbos.workflows where name = 'tick'"
    wait_until(lambda: len(cluster.query(ticks)) >= 2)
    assert max(Counter(cluster.query(ticks)).values()) == 1
    assert not cluster.query(ticks, on=second)
    workers.terminate()
    assert (workers.wait(60), alive(cluster)) == (0, 0)


def test_workers_serve_nodes_that_return_or_are_added(cluster, start_workers):
    first, second = cluster.nodes
    near, far = map(cluster.tenant_on, cluster.nodes)
    second.stop()
    start_workers()
    with dbos.Client(cluster.url, "shop") as client:
        assert client.enqueue("order", near, "tea", tenant=near).result(120) == first.port
        second.start()
        assert client.enqueue("order", far, "tea", tenant=far).result(120) == second.port
        cluster.add_spare()
        cluster.migrate()
        cluster.move(far, cluster.spare)
        assert client.enqueue("order", far, "milk", tenant=far).result(120) == cluster.spare.port


def test_a_worker_serves_only_the_nodes_that_it_names(cluster, start_workers):
    wrong = start_workers("--node", "db9")
    assert (wrong.wait(120), "there is no node 'db9'" in wrong.log) == (1, True)

    for number, node in enumerate(cluster.nodes):
        tenant = cluster.tenant_on(node)
        cluster.query(
            "select dbos.enqueue_for(%s, 'order', %s, 'jobs', %s)",
            tenant,
            f'[{tenant}, "a"]',
            str(number),
        )
    named = start_workers("--node", f"127.0.0.1:{cluster.nodes[1].port}", "--until-empty")
    assert named.wait(120) == 0
    statuses = cluster.query("select status from dbos.workflows order by workflow_id")
    assert statuses == [("ENQUEUED",), ("SUCCESS",)]


def test_the_dashboard_covers_the_cluster_and_names_a_node_that_is_down(cluster):
    first, second = cluster.nodes
    for name, node in (("a", first), ("b", second)):
        cluster.query(
            "select dbos.enqueue_for(%s, 'job', '[]', 'jobs', %s)", cluster.tenant_on(node), name
        )
    dashboard = open_dashboard(cluster.url)
    for path in ("/", "/workers", "/schedules", "/failures", "/timings", "/audit", "/start"):
        assert dashboard.get(path).status_code == 200, path
    assert listed_ids(dashboard.get("/workflows")) == ["b", "a"]

    page = dashboard.get("/workflows?q=b&open=1")
    assert banner(submit(dashboard, page, "Cancel workflow")) == "Cancelled."
    assert cluster.query("select status from dbos.workflows", on=second) == [("CANCELLED",)]
    submit(dashboard, dashboard.get("/queues"), "Pause jobs")
    for node in cluster.nodes:
        assert cluster.query("select is_paused from dbos.queue_stats", on=node) == [(True,)]

    first.stop()
    for path in ("/", "/workflows", "/queues"):
        assert f"127.0.0.1:{first.port} did not answer" in dashboard.get(path).text
    assert dashboard.get("/workflow?id=a").status_code == 503
    assert dashboard.get("/workflow?id=b").status_code == 200

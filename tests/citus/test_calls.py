"""Through the coordinator, with no worker."""

import psycopg
import pytest

import dbos_pg as dbos
from tests.sql.engine import call, rows, value
from tests.support.processes import DBOS_PG

ODD = "a'b\"c\\ %s $$ {limit} é"


def enqueue(db, tenant, workflow_id, **options):
    return value(db, "enqueue_for", tenant, "job", "[]", "jobs", workflow_id, **options)


def test_an_enqueue_goes_to_its_tenant_and_commits_with_its_transaction(cluster):
    first, second = cluster.nodes
    near, far = map(cluster.tenant_on, cluster.nodes)
    with cluster.connect() as db, cluster.connect(first) as idle_worker:
        call(idle_worker, "want_wakeups", "dbos_pg_work")
        for is_kept in (False, True):
            with db.transaction(force_rollback=not is_kept):
                db.execute("insert into orders values (%s, 'tea')", [far])
                assert enqueue(db, near, ODD) == ODD
                call(db, "send_message", ODD, '"\\u0000"')
                assert value(db, "cancel_workflow", enqueue(db, far, "other")) == "cancelled"
            assert (cluster.ids_on(first), cluster.ids_on(second)) == (
                ([ODD], ["other"]) if is_kept else ([], [])
            )
        assert len(call(db, "list_workflow_messages", ODD)) == 1


def test_a_lone_enqueue_commits_in_two_phases(cluster):
    with cluster.connect() as db:
        # It is checked as the node prepares, or else as it commits.
        with cluster.connect(cluster.nodes[0]) as node:
            node.execute(
                "set citus.enable_ddl_propagation = off;"
                "create function spoil() returns trigger language plpgsql as"
                " $$ begin raise 'at %', current_query(); end $$;"
                "create constraint trigger spoil after insert on dbos.workflow_status"
                " initially deferred for each row execute function spoil()"
            )
        with pytest.raises(psycopg.errors.RaiseException, match="at PREPARE TRANSACTION"):
            enqueue(db, cluster.tenant_on(cluster.nodes[0]), "w")


def test_an_enqueue_that_citus_pushes_down_to_the_nodes_is_refused(cluster):
    near, far = map(cluster.tenant_on, cluster.nodes)
    with cluster.connect() as db:
        db.execute("insert into orders values (%s, 'tea'), (%s, 'tea')", [near, far])
        pushed_down = "select dbos.enqueue('job', '[]', 'jobs', 'w') from orders"
        with pytest.raises(psycopg.errors.InvalidParameterValue, match="Citus runs on a node"):
            db.execute(pushed_down)
        with db.transaction(force_rollback=True):
            enqueue(db, near, "first"), enqueue(db, far, "second")
            with pytest.raises(psycopg.errors.InvalidParameterValue):
                db.execute(pushed_down)
    assert [cluster.ids_on(node) for node in cluster.nodes] == [[], []]


def test_an_id_and_a_deduplication_id_hold_across_tenants_and_moves(cluster):
    first, second = cluster.nodes
    near, far = map(cluster.tenant_on, cluster.nodes)
    with cluster.connect() as db:
        enqueue(db, near, "w", deduplication_id="once")
        cluster.move(near, second)
        for tenant in (near, far):
            assert enqueue(db, tenant, "w") == "w"
            joined = enqueue(
                db, tenant, None, deduplication_id="once", duplication_policy="return_existing"
            )
            assert joined == "w"
        enqueue(db, near, "new")
        assert (cluster.ids_on(first), cluster.ids_on(second)) == (["w"], ["new"])
        assert {row.outcome for row in call(db, "cancel_workflows", ["w", "new"])} == {"cancelled"}


def test_calls_find_the_workflows_of_a_drained_node(cluster, spawn):
    first, second = cluster.nodes
    tenant = cluster.tenant_on(first)
    with cluster.connect() as db, dbos.Client(cluster.url) as client:
        enqueue(db, tenant, "w")
        db.execute("select citus_drain_node('127.0.0.1', %s, 'block_writes')", [first.port])
        assert (
            client.enqueue("job", queue="jobs", workflow_id="w", tenant=tenant).workflow_id == "w"
        )
        client.send("w", 1)
        with pytest.raises(dbos.WorkflowConflict):
            client.enqueue("other", queue="jobs", workflow_id="w", tenant=tenant)
        with pytest.raises(psycopg.errors.InvalidParameterValue, match="has no tenants"):
            call(db, "cancel_workflow", "w")
        dry = spawn(*DBOS_PG, "workflow", "cancel", "w", "--dry-run", "--database-url", cluster.url)
        assert (dry.wait(120), "has no tenants" in dry.log) == (1, True)
        assert client.cancel_workflow("w") == "cancelled"
        assert (cluster.ids_on(first), cluster.ids_on(second)) == (["w"], [])


def test_a_node_that_is_down_stops_only_its_own_workflows_and_is_named(cluster):
    first, second = cluster.nodes
    near, far = map(cluster.tenant_on, cluster.nodes)
    with cluster.connect() as db, dbos.Client(cluster.url) as client:
        enqueue(db, near, "lost")
        cluster.query("select dbos.enqueue('job', '[]', 'jobs', 'born there')", on=second)
        first.stop(immediate=True)

        client.enqueue("job", queue="jobs", workflow_id="w", tenant=far)
        client.send("born there", 1)
        assert call(db, "explain_workflow", "w")[0].reason == "no_worker_for_application"
        for workflow_id in ("lost", "nobody"):
            with pytest.raises(dbos.DatabaseUnavailable, match=str(first.port)):
                client.retrieve_workflow(workflow_id)

        warnings = []
        db.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
        assert [row.workflow_id for row in call(db, "list_workflows")] == ["w", "born there"]
        assert any(f"node 127.0.0.1:{first.port} did not answer" in each for each in warnings)
        down = rows(db, "select subject from dbos.problems where problem = 'node_down'")
        assert down == [(f"127.0.0.1:{first.port}",)]


def test_views_lists_and_settings_cover_the_cluster(cluster, spawn):
    tenants = [*map(cluster.tenant_on, cluster.nodes)]
    with cluster.connect() as db, dbos.Client(cluster.url, "shop") as client:
        db.execute("set datestyle = 'iso, dmy'; set timezone = 'Pacific/Chatham'")
        for number in range(5):
            enqueue(db, tenants[number % 2], f"w{number}", timeout="1 day", attributes={"n": ODD})
        assert [each.workflow_id for each in client.list_workflows(max_rows=3)] == [
            "w4",
            "w3",
            "w2",
        ]
        assert client.count_workflows() == 5
        assert client.retrieve_workflow("w1").status().attributes == {"n": ODD}
        assert rows(db, "select name, enqueued from dbos.queue_stats") == [("jobs", 5)]
        assert sum(row.created for row in call(db, "list_activity")) == 5
        everything = "select * from dbos.workflows order by workflow_id"
        on_nodes = [row for node in cluster.nodes for row in cluster.query(everything, on=node)]
        assert rows(db, everything) == sorted(on_nodes)
        views = "select viewname from pg_views where schemaname = 'dbos' and viewname !~ %s"
        for (view,) in rows(db, views, "^(timing|bulk)"):
            db.execute(f"table dbos.{view}")

        resumed = spawn(*DBOS_PG, "workflow", "resume", "w1", "--database-url", cluster.url)
        resumed.wait(120)
        assert "unchanged" in resumed.output

        client.update_queue("jobs", concurrency=3)
        for node in cluster.nodes:
            assert cluster.query("select concurrency from dbos.queue_stats", on=node) == [(3,)]
        with pytest.raises(dbos.WorkflowNotFound):
            client.send("nobody", 1)


def test_what_cannot_be_forwarded_is_refused_by_name(cluster):
    with cluster.connect() as db, dbos.Client(cluster.url) as client:
        with pytest.raises(dbos.InvalidArgument, match="needs a tenant"):
            client.enqueue("job", queue="jobs")
        with pytest.raises(dbos.InvalidArgument, match="bigint"):
            client.enqueue("job", queue="jobs", tenant="acme")
        with pytest.raises(dbos.InvalidArgument, match="on each node"):
            client.list_timings()
        with pytest.raises(dbos.InvalidArgument, match="on each node"):
            dbos.DBOS("shop", cluster.url).launch()
        with pytest.raises(psycopg.errors.InvalidParameterValue, match="holds no workflows"):
            db.execute("insert into dbos.workflow_status (workflow_uuid) values ('w')")
        for node in cluster.nodes:
            cluster.query("select dbos.enqueue('job', '[]', 'jobs', 'twin')", on=node)
        with pytest.raises(dbos.WorkflowConflict, match="on both node"):
            client.cancel_workflow("twin")
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="another node"):
        cluster.query("select dbos.create_schedule('s', 'job', '@daily')", on=cluster.nodes[1])


def test_a_role_has_its_level_on_every_node_and_no_more(cluster):
    web, auditor = f"web_{cluster.database}", f"auditor_{cluster.database}"
    tenant = cluster.tenant_on(cluster.nodes[1])
    with cluster.connect() as db:
        enqueue(db, tenant, "another's")
        for role, level in ((web, "producer"), (auditor, "reader")):
            db.execute(f"create role {role} login")
            call(db, "grant_access", role, level)

    with cluster.connect(user=web) as db:
        enqueue(db, tenant, "w")
        assert call(db, "workflow_result", "w")[0].status == "ENQUEUED"
        for function, workflow_id in (("workflow_result", "another's"), ("cancel_workflow", "w")):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                call(db, function, workflow_id)
    with cluster.connect(user=auditor) as db:
        assert len(call(db, "list_workflows")) == 2
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            enqueue(db, tenant, "x")


def test_the_homes_of_deleted_workflows_are_forgotten(cluster):
    with cluster.connect() as db:
        for node, workflow_id in zip(cluster.nodes, ("gone", "kept"), strict=True):
            enqueue(db, cluster.tenant_on(node), workflow_id, deduplication_id=f"{workflow_id}'s")
        call(db, "delete_workflow", "gone")
        homes = "select name from dbos.citus_homes order by 1"
        call(db, "prune_homes")
        assert len(rows(db, homes)) == 4
        db.execute("update dbos.citus_homes set used_at = now() - interval '2 hours'")
        assert value(db, "prune_homes", value(db, "prune_homes")) == ""
        assert rows(db, homes) == [("kept",), ("kept's",)]

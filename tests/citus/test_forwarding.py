"""A call through the coordinator answers as a plain Postgres would."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

import dbos_pg as dbos
from tests.citus.test_calls import enqueue
from tests.sql.engine import call, rows, value

AGE = "update dbos.citus_homes set used_at = now() - interval '2 hours'"


def test_a_name_is_never_held_on_two_nodes(cluster):
    first, second = cluster.nodes
    near, far = map(cluster.tenant_on, cluster.nodes)
    web = f"web_{cluster.database}"
    with cluster.connect() as db:
        db.execute(f"create role {web} login")
        call(db, "grant_access", web, "producer")

        for deleted in ("a", "b"):
            call(db, "delete_workflow", enqueue(db, near, deleted))
        with cluster.connect(user=web) as producer, producer.transaction():
            enqueue(producer, near, "source")
            enqueue(producer, far, "a", deduplication_id="once")
        for workflow_id in ("b", "new"):
            with pytest.raises(psycopg.errors.UniqueViolation):
                enqueue(db, near, workflow_id, deduplication_id="once")
        with db.transaction(force_rollback=True):
            call(db, "delete_workflow", "source")
            with pytest.raises(psycopg.errors.SerializationFailure):
                enqueue(db, near, "source", deduplication_id="once")

        # Each queue has a holder of its own, and each workflow name a debounce.
        other = value(db, "enqueue_for", far, "job", "[]", "others", deduplication_id="once")
        call(db, "delete_workflow", other)
        db.execute(f"set dbos.tenant = {far}")
        bounced = value(db, "debounce_workflow", "job", "key", "1 day", "[]", "jobs")
        other = value(db, "debounce_workflow", "other", "key", "1 day", "[]", "jobs")
        call(db, "delete_workflow", other)
        db.execute(AGE)
        call(db, "prune_homes")
        with pytest.raises(psycopg.errors.UniqueViolation):
            enqueue(db, near, "new", deduplication_id="once")
        db.execute(f"set dbos.tenant = {near}")
        assert value(db, "debounce_workflow", "job", "key", "1 day", "[]", "jobs") == bounced

        with pytest.raises(psycopg.Error, match="not a fork of"):
            call(db, "fork_workflow", "source", 0, "a")
        for _ in range(2):
            assert value(db, "fork_workflow", "source", 0, "fork") == "fork"
        enqueue(db, far, "fork")
        assert cluster.ids_on(first) == ["fork", "source"]
        assert cluster.ids_on(second) == [bounced, "a"]

        # As between the coordinator's commit and the node's.
        call(db, "delete_workflow", enqueue(db, near, "late"))
        with cluster.connect(first) as node, ThreadPoolExecutor() as pool:
            node.execute("begin; select dbos.enqueue('job', '[]', 'jobs', 'late')")
            node.execute("prepare transaction 'late'")
            repeat = pool.submit(enqueue, db, far, "late")
            try:
                with pytest.raises(TimeoutError):
                    repeat.result(1)
            finally:
                node.execute("commit prepared 'late'")
            assert repeat.result() == "late"
        assert "late" not in cluster.ids_on(second)


def test_a_node_that_is_leaving_keeps_only_the_names_in_use(cluster):
    first, second = cluster.nodes
    far = cluster.tenant_on(second)
    with cluster.connect() as db, dbos.Client(cluster.url) as client:
        call(db, "cancel_workflow", enqueue(db, far, "old", deduplication_id="once"))
        db.execute("select citus_drain_node('127.0.0.1', %s, 'block_writes')", [second.port])
        enqueue(db, far, "new", deduplication_id="once")

        db.execute("select citus_disable_node('127.0.0.1', %s, true)", [second.port])
        with pytest.raises(dbos.DatabaseUnavailable):
            client.enqueue("job", queue="jobs", workflow_id="old", tenant=far)
        assert cluster.ids_on(first) == ["new"]

        db.execute("select citus_remove_node('127.0.0.1', %s)", [second.port])
        db.execute(AGE)
        call(db, "prune_homes")
        assert rows(db, "select name from dbos.citus_homes order by 1") == [("new",), ("once",)]


def test_plurals_timeouts_and_old_snapshots(cluster):
    first, second = cluster.nodes
    near, far = map(cluster.tenant_on, cluster.nodes)
    with cluster.connect() as db:
        for tenant, workflow_id in ((far, "c"), (near, "b"), (far, "a")):
            enqueue(db, tenant, workflow_id)
        db.execute("set statement_timeout = '60s'")

        with cluster.connect(first) as node, node.transaction(force_rollback=True):
            call(node, "cancel_workflow", "b")
            with db.transaction(force_rollback=True):
                db.execute("set local lock_timeout = '50ms'")
                with pytest.raises(psycopg.errors.LockNotAvailable):
                    call(db, "cancel_workflow", "b")

        ids = ["c", "nobody", None, "b", "a"]
        assert [row.workflow_id for row in call(db, "cancel_workflows", [*ids, "c"])] == ids
        with pytest.raises(psycopg.errors.InvalidParameterValue, match="must not be null"):
            call(db, "cancel_workflows", None)

        with db.transaction(force_rollback=True):
            db.execute("set transaction isolation level repeatable read")
            [(door,)] = rows(db, "select dbos._door_to(dbos.find_node('b'), null)")
            cluster.move(door, second)
            with pytest.raises(psycopg.errors.SerializationFailure):
                call(db, "send_message", "b", "1")

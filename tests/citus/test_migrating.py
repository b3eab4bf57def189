import psycopg
import pytest

import dbos_pg as dbos
from dbos_pg.db.installer import install
from tests.support.processes import DBOS_PG

READY = "select count(*) from dbos.nodes where is_ready"
OUTDATE = "set dbos.migrates_cluster = on; update dbos.dbos_pg_migrations set revision = 1"


def test_finishes_after_failing_halfway_and_sets_up_a_new_node(bare_cluster, spawn):
    cluster = bare_cluster
    role = f"web_{cluster.database}"
    command = (*DBOS_PG, "migrate", "--database-url", cluster.url)
    with cluster.connect(cluster.nodes[1]) as blocker, blocker.transaction():
        blocker.execute("select pg_advisory_xact_lock(1234567890)")
        first = spawn(*command, "--colocate-with", "orders", "--wait", "1s")
        assert first.wait(120) == 1
        assert f"cannot migrate node 127.0.0.1:{cluster.nodes[1].port}" in first.log
    assert (cluster.migrate(), cluster.migrate()) == (True, False)
    with cluster.connect() as db:
        db.execute(f"create role {role} login")
        db.execute("select dbos.register_queue('jobs', 2), dbos.pause_queue('jobs')")
        db.execute("select dbos.grant_access(%s, 'producer')", [role])

    cluster.add_spare()
    assert cluster.query(READY) == [(2,)]
    assert spawn(*command).wait(120) == 0
    assert cluster.query(READY) == [(3,)]
    cluster.move(7, cluster.spare)
    with cluster.connect(user=role) as db:
        db.execute("select dbos.enqueue_for(7, 'job', '[]', 'jobs', 'w')")
    limits = "select concurrency, is_paused, enqueued from dbos.queue_stats"
    assert cluster.query(limits, on=cluster.spare) == [(2, True, 1)]


def test_only_the_cluster_as_a_whole_is_upgraded(cluster):
    cluster.query("select dbos.enqueue_for(7, 'job', '[]', 'jobs', 'w')")
    for server in (cluster.coordinator, *cluster.nodes):
        with cluster.connect(server) as db:
            db.execute(f"{OUTDATE}; reset dbos.migrates_cluster")
            db.execute("set citus.enable_ddl_propagation = off")
            with pytest.raises(dbos.SchemaError, match="coordinator's"):
                install(db)
    assert cluster.migrate(None)
    assert cluster.query("select dbos.cancel_workflow('w')") == [("cancelled",)]


@pytest.mark.parametrize(("kind", "tenant"), [("uuid", "0" * 31 + "f"), ("text", "o'hara")])
def test_an_owner_who_is_no_superuser_uses_a_schema_of_any_name(bare_cluster, kind, tenant):
    cluster, owner = bare_cluster, f"owner_{bare_cluster.database}"
    schema = "Team 'A' 100%"
    with cluster.connect() as db:
        db.execute(f"create role {owner} login")
        db.execute(f"grant create on database {cluster.database} to {owner}")
        db.execute(f"create table teams (id {kind}); alter table teams owner to {owner}")
        db.execute("select create_distributed_table('teams', 'id')")
    url = psycopg.conninfo.make_conninfo(cluster.url, user=owner)
    cluster.migrate("teams", url, schema)
    with dbos.Client(url, "shop", schema=schema) as client:
        client.enqueue("job", workflow_id="w", tenant=tenant)
        client.send("w", 1)
        assert [each.workflow_id for each in client.list_workflows()] == ["w"]


def test_says_what_is_wrong_with_the_place(bare_cluster, empty_database_url):
    cluster = bare_cluster
    with pytest.raises(dbos.InvalidArgument, match="does not have"):
        cluster.migrate(url=empty_database_url)
    with pytest.raises(dbos.InvalidArgument, match="not the coordinator"):
        cluster.migrate(url=cluster.nodes[0].url(cluster.database))
    with pytest.raises(dbos.SchemaError, match="not a table that is distributed"):
        cluster.migrate("pg_class")

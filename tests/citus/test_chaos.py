"""The chaos run's work and checks, while a node restarts, one is added and shards move."""

import os
from pathlib import Path
from random import Random

import psycopg
import pytest

from tests.chaos import checks
from tests.chaos.ledger import read_ledger
from tests.chaos.producers import Producers
from tests.citus.cluster import Cluster, servers
from tests.support.processes import DBOS_PG
from tests.support.waiting import wait_until

WORKFLOWS_A_PHASE = int(os.environ.get("CITUS_CHAOS_PHASE", 300))
# Most payments are on other nodes than their workflows.
TABLES = """
    create table payments (workflow_id text, nonce text);
    create table accounts (id bigint primary key, balance integer);
    alter table payments replica identity full;
    select create_distributed_table('payments', 'workflow_id');
    select create_distributed_table('accounts', 'id');
    insert into accounts select id, 0 from generate_series(0, 3) as id;
"""
UNFINISHED = "select sum(unfinished), bool_and(is_ready) from dbos.nodes"
SHARDS = "select count(*) from citus_shards where nodeport = %s and table_name = 'orders'::regclass"


class TenantProducers(Producers):
    enqueue = """
        select dbos.enqueue_for(
            number %% 50, name, json_build_array(number), queue, id, partition_key => key
        )
        from unnest(%s::text[], %s::text[], %s::text[], %s::text[], %s::int[])
            as request (id, name, queue, key, number)
    """
    queued = "select coalesce(sum(enqueued), 0)::integer from dbos.queue_stats"


class EveryNode:
    """The engine's tables are read on each node, and all else through the coordinator."""

    def __init__(self, cluster, db):
        self._cluster, self._db, self.cursor = cluster, db, db.cursor

    def execute(self, query):
        if "dbos.notifications" not in query:
            return self._db.execute(query)
        return [row for node in self._cluster.nodes for row in self._cluster.query(query, on=node)]


@pytest.mark.timeout(3600)
def test_nothing_is_lost_or_doubled(citus_servers, spawn, tmp_path):
    with servers(4, fsync=True) as started:
        cluster = Cluster(started, "chaos")
        cluster.migrate()
        with cluster.connect() as db:
            db.execute(TABLES)
        workers = spawn(
            *(*DBOS_PG, "worker", "tests.citus.chaos_app:app", "--database-url", cluster.url),
            cwd=Path(__file__).parents[2],
            env={"CHAOS_DIRECTORY": str(tmp_path)},
        )
        wait_until(lambda: len(cluster.query("select from dbos.workers")) == 2, 120)
        of_one_tenant = psycopg.conninfo.make_conninfo(cluster.url, options="-c dbos.tenant=7")
        producers = TenantProducers(Random(1), cluster.url, of_one_tenant, tmp_path, 0, True)

        def feed():
            wanted = producers.fed + WORKFLOWS_A_PHASE
            wait_until(lambda: producers.fed >= wanted or producers.failures, 600)
            assert producers.failures == []

        producers.start(25)
        try:
            feed()
            cluster.nodes[0].restart(immediate=True)
            feed()
            cluster.add_spare()
            cluster.migrate()
            cluster.query("select rebalance_table_shards(rebalance_strategy => 'by_shard_count')")
            if cluster.node_of(7) is not cluster.spare:
                cluster.move(7, cluster.spare)
            feed()
            cluster.nodes[1].restart(immediate=True)
            feed()
        finally:
            producers.stop()
        wait_until(lambda: producers.are_done() and cluster.query(UNFINISHED) == [(0, True)], 600)
        workers.terminate()
        assert (workers.wait(60), producers.failures) == (0, [])
        assert cluster.query(SHARDS, cluster.spare.port)[0][0] >= 2
        ids = [id for node in cluster.nodes for id in cluster.ids_on(node)]
        assert len(ids) == len(set(ids))
        assert cluster.ids_on(cluster.spare)

        with cluster.connect() as db:
            evidence = checks.Evidence(
                EveryNode(cluster, db),
                read_ledger(tmp_path),
                producers.acknowledged,
                producers.answers,
                producers.replies,
            )
            # Limits hold on each node, and that check is of a whole database.
            wanted = [check for check in checks.CHECKS if check is not checks.limits_held]
            assert [f"{c.__name__}: {each}" for c in wanted for each in c(evidence)] == []
        print(f"{len(ids):,} workflows, and {len(evidence.payments):,} payments")

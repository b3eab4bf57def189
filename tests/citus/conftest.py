import uuid

import psycopg
import pytest

from tests.citus import cluster as clusters


@pytest.fixture(scope="session")
def citus_servers():
    if not clusters.is_installed():
        pytest.exit(clusters.MISSING, 1)
    with clusters.servers(4) as started:
        yield started


@pytest.fixture
def bare_cluster(citus_servers):
    cluster = clusters.Cluster(citus_servers, f"test_{uuid.uuid4().hex}")
    yield cluster
    for server in citus_servers:
        server.start()
        with psycopg.connect(server.url(), autocommit=True) as admin:
            admin.execute(f"drop database {cluster.database} with (force)")


@pytest.fixture
def cluster(bare_cluster):
    """Two nodes, migrated, with the queue `jobs`."""
    bare_cluster.migrate()
    bare_cluster.query("select dbos.register_queue('jobs', application => 'shop')")
    return bare_cluster

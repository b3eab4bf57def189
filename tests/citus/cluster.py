"""A coordinator and its nodes, each a Postgres of its own on loopback."""

import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psycopg

from dbos_pg.db.citus_installer import install_cluster
from dbos_pg.db.connection import connection_settings, open_connection
from dbos_pg.devserver import DevServer
from dbos_pg.devserver.binaries import find_binaries

MISSING = "The citus extension is not installed for this Postgres, so nothing was tested."
SETTINGS = {
    "shared_preload_libraries": "citus",
    "citus.enable_statistics_collection": "off",
    "citus.shard_count": 6,
    "citus.node_conninfo": "sslmode=disable",
    "citus.recover_2pc_interval": "1s",
    "citus.local_hostname": "127.0.0.1",
    "wal_level": "logical",
    "max_connections": 200,
}
ORDERS = """
    create table orders (tenant bigint, item text, primary key (tenant, item));
    select create_distributed_table('orders', 'tenant');
"""
PORT_OF = """
    select nodeport from pg_dist_shard_placement
    where shardid = get_shard_id_for_distribution_column('orders', %s::bigint)
"""
MOVE = """
    select citus_move_shard_placement(
        get_shard_id_for_distribution_column('orders', %s::bigint),
        '127.0.0.1', %s, '127.0.0.1', %s, 'block_writes'
    )
"""


def is_installed():
    shared = subprocess.check_output([find_binaries() / "pg_config", "--sharedir"], text=True)
    return (Path(shared.strip()) / "extension" / "citus.control").exists()


@contextmanager
def servers(count, fsync=False):
    with ExitStack() as running:
        yield [
            running.enter_context(DevServer(fsync=fsync, settings=SETTINGS, port=0))
            for _ in range(count)
        ]


class Cluster:
    """In one database. `orders` is distributed by tenant, and the last server is not added yet."""

    def __init__(self, servers, database):
        self.coordinator, *self.nodes, self.spare = servers
        self.database, self.url = database, self.coordinator.url(database)
        for server in servers:
            with psycopg.connect(server.url(), autocommit=True) as admin:
                admin.execute(f"create database {database}")
            with self.connect(server) as db:
                db.execute("create extension citus")
        with self.connect() as db:
            db.execute(
                "select citus_set_coordinator_host('127.0.0.1', %s)", [self.coordinator.port]
            )
            for node in self.nodes:
                db.execute("select citus_add_node('127.0.0.1', %s)", [node.port])
            db.execute(ORDERS)

    def connect(self, server=None, **options):
        url = (server or self.coordinator).url(self.database)
        return psycopg.connect(url, autocommit=True, **options)

    def query(self, statement, *parameters, on=None):
        with self.connect(on) as db:
            return db.execute(statement, parameters or None).fetchall()

    def migrate(self, tenants="orders", url=None, schema=None):
        settings = connection_settings(url or self.url, schema=schema)
        with open_connection(settings) as coordinator:
            return install_cluster(coordinator, settings, tenants, None)

    def add_spare(self):
        self.query("select citus_add_node('127.0.0.1', %s)", self.spare.port)
        self.nodes.append(self.spare)

    def node_of(self, tenant):
        [(port,)] = self.query(PORT_OF, tenant)
        return next(node for node in self.nodes if node.port == port)

    def tenant_on(self, node):
        return next(tenant for tenant in range(100, 1000) if self.node_of(tenant) is node)

    def move(self, tenant, node):
        self.query(MOVE, tenant, self.node_of(tenant).port, node.port)

    def ids_on(self, node):
        return [
            id for (id,) in self.query("select workflow_id from dbos.workflows order by 1", on=node)
        ]

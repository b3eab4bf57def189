"""Sessions that a pooler shares between us and others, and that outlive our connections."""

import os
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

import pytest
from psycopg import pq
from psycopg.conninfo import make_conninfo

import dbos_pg as dbos
from dbos_pg.devserver.programs import hand_over
from tests.deployments.helpers import column, program
from tests.support import wait_until

# With one session, every client sees what any other left.
CONFIGURATION = """
[databases]
* = host={server.host} port={server.port} user=postgres connect_query='{connect_query}'
[pgbouncer]
unix_socket_dir = {directory}
listen_port = {server.port}
auth_type = any
pool_mode = transaction
default_pool_size = 1
"""


@pytest.fixture
def start_pooler(server, database_url, spawn):
    def start_pooler(connect_query="select"):
        file = Path(directory, "pgbouncer.ini")
        file.write_text(
            CONFIGURATION.format(server=server, directory=directory, connect_query=connect_query)
        )
        spawn(program("pgbouncer"), *(["--user=nobody"] if os.geteuid() == 0 else []), file)
        url = make_conninfo(database_url, host=directory)
        wait_until(lambda: pq.PGconn.ping(url.encode()) == pq.Ping.OK)
        return url

    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        hand_over(Path(directory))
        yield start_pooler


def asking(app):
    ask = dbos.transaction(name="ask")(lambda connection, sql: connection.execute(sql).fetchone())
    return app.workflow(name="pay")(lambda statement: ask(statement)[0])


def test_a_step_does_not_bring_back_what_another_client_once_set(start_pooler, make_app, connect):
    url = start_pooler()
    app, neighbour = make_app(database_url=url, pool_size=1), connect(url)
    ask = asking(app)
    with app:
        neighbour.execute("set search_path = acme")
        ask.start("select 1").result(30)
        neighbour.execute("set search_path = public")
        assert [ask.start("show search_path").result(30) for _ in range(2)] == ["public"] * 2


def test_a_step_keeps_the_role_and_settings_that_the_pooler_gives(start_pooler, make_app, db):
    role = f"pooled_{uuid.uuid4().hex}"
    db.execute(f"create role {role}")
    db.execute("select dbos.grant_access(%s, 'worker')", [role])
    url = start_pooler(f"set role {role}; set work_mem = 7168")
    app = make_app(database_url=url)
    ask = asking(app)
    with app:
        ask.start("select set_config('work_mem', '9MB', false)").result(30)
    assert column(url, "select current_user || current_setting('work_mem')") == [f"{role}7MB"]


def test_a_read_only_spell_does_not_live_on_in_the_poolers_sessions(start_pooler, db):
    db.execute(f"alter database {db.info.dbname} set default_transaction_read_only = on")
    with dbos.Client(start_pooler(), "shop") as client:
        client.list_workflows()
        db.execute(f"alter database {db.info.dbname} reset default_transaction_read_only")

        def enqueue():
            with suppress(dbos.DatabaseUnavailable):
                return client.enqueue("pay")

        wait_until(enqueue)

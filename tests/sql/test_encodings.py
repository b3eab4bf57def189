"""An error that the database's encoding cannot hold fails neither a finish nor housekeeping."""

import json
import uuid

import psycopg
import pytest
from psycopg.rows import namedtuple_row

from dbos_pg.db.installer import install
from tests.sql.engine import Worker, call, insert


@pytest.fixture(params=["SQL_ASCII", "LATIN1"])
def db(server, request):
    name = f"encoded_{uuid.uuid4().hex}"
    options = {"autocommit": True, "client_encoding": "utf8"}
    with psycopg.connect(server.url(), **options) as admin:
        admin.execute(
            f"create database {name} template template0 encoding '{request.param}' locale 'C'"
        )
        with psycopg.connect(server.url(name), **options) as connection:
            install(connection)
            connection.row_factory = namedtuple_row
            yield connection
        admin.execute(f"drop database {name} with (force)")


def test_such_an_error_has_a_cause(db):
    call(db, "register_queue", "jobs", application="shop")
    worker = Worker(db, "worker")
    error = json.dumps({"name": "Declined", "message": "5 \u20ac \0"})
    assert worker.finish(worker.take("ours"), error=error) == "done"
    insert(db, "official", status="ERROR", error=error)
    call(db, "keep_house", "shop")
    assert sum(group.workflows for group in call(db, "list_failures")) == 2

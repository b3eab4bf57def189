import shutil
import sys

import psycopg
import pytest

from tests.support.processes import DBOS_PG

BANK = (*DBOS_PG, "worker", "tests.deployments.bank:app")
CUSTOMER = (sys.executable, "-m", "tests.deployments.customer")


def program(name):
    return shutil.which(name) or pytest.fail(f"{name} is not on PATH: run this through make")


def column(url, statement):
    """On a new connection, since tests here end the old ones."""
    with psycopg.connect(url, autocommit=True) as db:
        cursor = db.execute(statement)
        return [row[0] for row in cursor] if cursor.description else []


def open_bank(url):
    column(url, "create table payments (workflow_id text)")


def assert_each_paid_once(url, workflow_ids):
    succeeded = column(url, "select workflow_id from dbos.workflows where status = 'SUCCESS'")
    assert sorted(succeeded) == sorted(workflow_ids)
    assert sorted(column(url, "select workflow_id from payments")) == sorted(workflow_ids)
    assert column(url, "select fault::text from dbos.check_invariants() as fault") == []

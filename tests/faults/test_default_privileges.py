"""Databases whose owner has changed who may call new functions."""

import uuid

import pytest
from psycopg.conninfo import make_conninfo

import dbos_pg as dbos
from dbos_pg.db.installer import install
from tests.support.awkward import as_superuser


@pytest.fixture
def url(empty_database_url):
    return as_superuser(empty_database_url)


@pytest.fixture
def owner(url, connect):
    return connect(url)


@pytest.fixture
def role(owner):
    role = f"role_{uuid.uuid4().hex}"
    owner.execute(f"create role {role} login")
    return role


def test_a_default_right_to_functions_is_not_taken_for_a_level(owner, role):
    owner.execute(f"alter default privileges grant execute on functions to {role}")
    install(owner)
    assert owner.execute(
        "select has_schema_privilege(%(role)s, 'dbos', 'usage'), "
        "has_table_privilege(%(role)s, 'dbos.workflow_input', 'select')",
        {"role": role},
    ).fetchone() == (False, False)


def test_levels_work_where_functions_are_not_public(url, owner, role, connect, make_app):
    owner.execute("alter default privileges revoke execute on functions from public")
    defaults = owner.execute("table pg_default_acl").fetchall()
    install(owner)
    assert owner.execute("table pg_default_acl").fetchall() == defaults
    owner.execute("select dbos.grant_access(%s, 'worker')", [role])
    app = make_app(database_url=make_conninfo(url, user=role))
    pay = app.workflow(name="pay")(lambda: dbos.run_step("one", lambda: 1))
    with app:
        assert pay.start().result(30) == 1
        owner.execute(
            "select pg_terminate_backend(pid, 10000) from pg_stat_activity where usename = %s",
            [role],
        )
        assert pay.start().result(30) == 1
    worker = connect(make_conninfo(url, user=role))
    for view in ("workflows", "steps", "workers", "problems", "queue_stats"):
        worker.execute(f"table dbos.{view}")

"""A user's view or function may depend on a function that an upgrade gives more parameters."""

import lzma
import uuid

from dbos_pg.db.installer import install
from tests.install.freeze import RELEASES
from tests.install.schemas import psql, value
from tests.support.awkward import as_superuser

USERS_OBJECTS = """
create view public.stopped as select * from dbos.list_workflows('cancelled');
create function public.resume(id text) returns text return dbos.resume_workflow(id);
create function public.set_up() returns bigint begin atomic
    select dbos.register_queue('mine', application => 'shop');
    select dbos.create_schedule('mine', 'job', '@daily', application => 'shop');
    select count(*) from dbos.resume_workflows('{gone}');
end;
grant execute on function dbos.list_workflows to pg_monitor;
"""


def test_what_depends_on_a_function_outlives_an_upgrade(server, empty_database_url, connect):
    url = as_superuser(empty_database_url)
    psql(server, url, lzma.decompress((RELEASES / "0.1.0.sql.xz").read_bytes()).decode())
    db = connect(url)
    db.execute(USERS_OBJECTS)

    assert install(db)

    assert value(db, "select count(*) from public.stopped") == 1
    assert value(db, "select count(*) from dbos.list_workflows('cancelled')") == 1
    assert value(db, "select public.resume(workflow_id) from public.stopped") == "resumed"
    assert value(db, "select public.set_up()") == 1
    listing = "'dbos.list_workflows'::regproc"
    assert value(db, f"select has_function_privilege('pg_monitor', {listing}, 'execute')")


def test_a_producer_that_was_granted_results_still_reads_all(server, empty_database_url, connect):
    url = as_superuser(empty_database_url)
    psql(server, url, lzma.decompress((RELEASES / "0.1.0.sql.xz").read_bytes()).decode())
    db, role = connect(url), f"web_{uuid.uuid4().hex}"
    db.execute(f"create role {role}; select dbos.grant_access('{role}', 'producer')")
    db.execute(f"grant execute on function dbos.workflow_result to {role}")
    cancelled = value(db, "select workflow_id from dbos.list_workflows('cancelled')")

    assert install(db)

    db.execute(f"set role {role}")
    assert db.execute("select status from dbos.workflow_result(%s)", [cancelled]).fetchall() == [
        ("CANCELLED",)
    ]

"""Reading what a parent recorded, and seeing it leave the worker."""

from tests.support import wait_until
from tests.workflows.helpers import column


def step_names(db, workflow_id):
    query = "select step_id, name from dbos.steps where workflow_id = %s"
    return dict(db.execute(query, [workflow_id]))


def children_of(db, workflow_id):
    query = "select workflow_id from dbos.workflows where parent_id = %s order by 1"
    return column(db, query, workflow_id)


def wait_for_suspension(db, workflow_id):
    query = """
        select true from dbos.workflow_status
        where workflow_uuid = %s and status = 'PENDING' and owner_xid is null
    """
    wait_until(lambda: column(db, query, workflow_id))

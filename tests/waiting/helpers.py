from tests.support import wait_until


def wait_until_suspended(db, *workflow_ids, on=None):
    """Wait until each of them is unloaded, with a wait of the kind `on` if that is given."""
    query = """select count(distinct workflow_uuid) from dbos.waits
        where workflow_uuid = any(%s) and kind = coalesce(%s, kind)"""
    parameters = [list(workflow_ids), on]
    wait_until(lambda: db.execute(query, parameters).fetchone()[0] == len(workflow_ids))

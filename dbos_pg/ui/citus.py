"""With a Citus coordinator's URL. Each node's own dashboard is under /nodes/<number>."""

from starlette.responses import RedirectResponse, Response

from dbos_pg.db.citus import Node
from dbos_pg.errors import InvalidArgument
from dbos_pg.ui.requests import Visit
from dbos_pg.ui.store import Store

# The coordinator answers these for all nodes.
_OF_THE_CLUSTER = {
    *("/", "/workflows", "/queues", "/workers", "/schedules", "/hint", "/move-workflows"),
    *("/queue", "/pause-queue", "/resume-queue"),
    *("/pause-schedule", "/resume-schedule", "/trigger-schedule"),
}
_OF_A_WORKFLOW = {
    *("/workflow", "/step", "/talk", "/send", "/discard"),
    *("/cancel", "/resume", "/retry", "/fork"),
}


def way_to_node(path: str, visit: Visit, store: Store) -> Response | None:
    """None unless this is a coordinator, and the answer is a node's."""
    if path in _OF_THE_CLUSTER or not store.is_coordinator:
        return None
    if path in _OF_A_WORKFLOW:
        [(number,)] = store.call("find_node", workflow_id=visit.required("id"))
        # This status has a form posted again.
        return RedirectResponse(visit.on_node(number, path), 307)
    if path == "/metrics" or not visit.can_refresh:
        raise InvalidArgument(f"in a cluster this is each node's: use /nodes/<number>{path}")
    return visit.page("nodes", path=path, nodes=store.query("select * from dbos.nodes"))


def node_numbered(number: int, store: Store) -> Node:
    for node in store.nodes() if store.is_coordinator else ():
        if node.number == number:
            return node
    raise InvalidArgument(f"there is no node {number}")

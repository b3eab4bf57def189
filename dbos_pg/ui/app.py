"""The routes, and what every request goes through."""

from collections.abc import Callable, Iterable
from pathlib import Path
from urllib.parse import parse_qsl

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from dbos_pg import errors
from dbos_pg.db.connection import Settings, connection_settings
from dbos_pg.ui import (
    actions,
    bulk,
    citus,
    failures,
    metrics,
    operating,
    overview,
    pages,
    starting,
    talking,
    timings,
    workflow_list,
    workflow_page,
)
from dbos_pg.ui.access_control import Guard, Policy, signed_in_name
from dbos_pg.ui.requests import Visit
from dbos_pg.ui.store import Forbidden, Store, open_store

Handler = Callable[[Visit, Store], Response]

MAX_FORM_BYTES = 64 * 1024
_STATUSES: dict[type[errors.DBOSError], int] = {
    errors.InvalidArgument: 400,
    Forbidden: 403,
    errors.WorkflowNotFound: 404,
    errors.WorkflowConflict: 409,
    errors.QueueDeduplicated: 409,
}
# Ids go in the query, since a path cannot carry "/" or ".." through browsers and proxies.
_PAGES: dict[str, Handler] = {
    "/": overview.overview,
    "/workflows": workflow_list.workflows,
    "/failures": failures.failures,
    "/workflow": workflow_page.workflow,
    "/step": workflow_page.step,
    "/start": starting.start,
    "/talk": talking.talk,
    "/queues": pages.queues,
    "/queue": operating.queue,
    "/workers": pages.workers,
    "/schedules": pages.schedules,
    "/audit": pages.audit,
    "/timings": timings.timings,
    "/bulk": bulk.confirmation,
    "/bulk-action": bulk.progress,
    "/bulk-actions": bulk.recent,
    "/metrics": metrics.metrics,
}
_ACTIONS: dict[str, Handler] = {
    "/cancel": actions.cancel,
    "/resume": actions.resume,
    "/retry": actions.retry,
    "/fork": actions.fork,
    "/bulk": bulk.start,
    "/advance-bulk-action": bulk.advance,
    "/stop-bulk-action": bulk.stop,
    "/start": starting.enqueue,
    "/send": talking.send,
    "/discard": talking.discard,
    "/hint": actions.follow_hint,
    "/queue": operating.update_queue,
    "/pause-queue": operating.pause_queue,
    "/resume-queue": operating.resume_queue,
    "/pause-schedule": operating.pause_schedule,
    "/resume-schedule": operating.resume_schedule,
    "/trigger-schedule": operating.trigger_schedule,
    "/move-workflows": operating.move_workflows,
}


def create_app(
    database_url: str | None = None,
    *,
    schema: str | None = None,
    token: str | None = None,
    allowed_hosts: Iterable[str] = (),
    authenticated_upstream: bool = False,
    user_header: str | None = None,
) -> Starlette:
    """The dashboard, to serve or to mount under any prefix. It has nothing to start or close.

    It answers only over loopback unless it has a `token`, or `authenticated_upstream` says that
    something in front of it checks who is asking. `allowed_hosts` are its public host names.
    `user_header` is where a proxy puts the signed-in name, for the audit log.
    `schema` holds the engine: without it, DBOS_SCHEMA or `dbos`.
    """
    settings = connection_settings(database_url, "dbos_pg ui", schema=schema)
    policy = Policy(token, allowed_hosts, authenticated_upstream)
    routes = [
        *(
            _route(method, path, handler, settings, user_header)
            for method, handlers in (("GET", _PAGES), ("POST", _ACTIONS))
            for path, handler in handlers.items()
        ),
        Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
    ]
    return Starlette(
        routes=[*routes, Mount("/nodes/{dbos_node:int}", routes=routes)],
        middleware=[Middleware(Guard, policy=policy)],
    )


def _route(
    method: str, path: str, handler: Handler, settings: Settings, user_header: str | None
) -> Route:
    def answer(request: Request, form: list[tuple[str, str]]) -> Response:
        actor = signed_in_name(request.scope, user_header)
        target = settings
        if (number := request.path_params.get("dbos_node")) is not None:
            with open_store(settings) as coordinator:
                node = citus.node_numbered(number, coordinator)
            request.state.dbos_node, target = str(node), node.settings(settings)
        with open_store(target, changes=method == "POST", actor=actor) as store:
            visit = Visit(request, form, store)
            return citus.way_to_node(path, visit, store) or handler(visit, store)

    async def endpoint(request: Request) -> Response:
        try:
            return await run_in_threadpool(answer, request, await _form(request))
        except errors.DBOSError as error:
            status = _STATUSES.get(type(error), 503)
            return Visit(request).page("error", status_code=status, error=error)

    return Route(path, endpoint, methods=[method], name=handler.__name__)


async def _form(request: Request) -> list[tuple[str, str]]:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_FORM_BYTES:
            raise errors.InvalidArgument(f"the form has over {MAX_FORM_BYTES:,} bytes")
    return parse_qsl(body.decode(errors="replace"))

"""Choosing a workflow from the catalogue, and starting it from a form."""

import hashlib
import uuid
from collections.abc import Callable
from typing import Any

from starlette.responses import Response

from dbos_pg.core.default_queue import stored_name
from dbos_pg.errors import InvalidArgument, QueueDeduplicated, WorkflowConflict, WorkflowNotFound
from dbos_pg.ui import value_parsing
from dbos_pg.ui.argument_form import ArgumentForm, argument_form
from dbos_pg.ui.requests import Visit
from dbos_pg.ui.store import Row, Store
from dbos_pg.ui.submissions import USED_BEFORE, refusal_text, submission_id

MAX_LISTED = 200
MAX_QUEUES = 200
_CATALOGUE = """
    select name, class_name, config_name, application, left(description, 300) as description,
        live_workers
    from dbos.catalog where strpos(lower(name), lower(%s)) > 0
    order by name, application, class_name, config_name limit %s
"""
_CHOSEN = """
    select name, class_name, config_name, application, left(description, 4000) as description,
        live_workers, parameters,
        dbos.get_arguments_schema(name, application, class_name, config_name) as schema
    from dbos.catalog
    where name = %s and application = coalesce(%s, application)
        and class_name is not distinct from %s and config_name is not distinct from %s
    limit 2
"""
# How to read each box, which has the name of a parameter of dbos.audited_enqueue.
_OPTIONS: dict[str, Callable[[str], Any]] = {
    "workflow_id": str,
    "queue_name": stored_name,
    "partition_key": str,
    "priority": value_parsing.priority,
    "delay": value_parsing.interval,
    "timeout": value_parsing.interval,
    "deduplication_id": str,
    "version": str,
    "attributes": value_parsing.any_json,
}


def start(visit: Visit, store: Store) -> Response:
    if visit.text("name") and len(found := _matches(visit, store)) == 1:
        return _form_page(visit, store, found[0], {})
    search = visit.typed("q") or visit.text("name") or ""
    listed = store.query(_CATALOGUE, search, MAX_LISTED + 1)
    return visit.page(
        "catalog", types=listed[:MAX_LISTED], has_more=len(listed) > MAX_LISTED, search=search
    )


def enqueue(visit: Visit, store: Store) -> Response:
    if len(found := _matches(visit, store)) != 1:
        raise WorkflowNotFound(
            f"{'several applications have' if found else 'no worker has'} registered "
            f"workflow {visit.required('name')!r}. Choose it from the catalogue"
        )
    [chosen] = found
    arguments, problems = _form(visit, chosen).read(visit.text)
    options = {}
    for name, read in _OPTIONS.items():
        try:
            if typed := visit.typed(name):
                options[name] = read(typed)
        except ValueError as error:
            problems[name] = str(error)
    if visit.text("shape") not in (None, _shape(chosen)):
        problems[""] = "its arguments have changed since the form was opened. Check them again."
    if problems:
        return _form_page(visit, store, chosen, problems, 400)

    request = {
        "workflow_name": chosen.name,
        "class_name": chosen.class_name,
        "config_name": chosen.config_name,
        "application": chosen.application,
        "args": arguments,
        **options,
    }
    request.setdefault("workflow_id", submission_id(visit, request))
    try:
        with store.attempt():
            [started] = store.call("audited_enqueue", **request)
    except (InvalidArgument, QueueDeduplicated, WorkflowConflict) as error:
        status_code = 400 if isinstance(error, InvalidArgument) else 409
        return _form_page(visit, store, chosen, {"": refusal_text(error)}, status_code)

    if USED_BEFORE in store.warnings:
        problem = "A workflow with this id exists already, with other arguments."
        return _form_page(visit, store, chosen, {"workflow_id": problem}, 409)
    if started.outcome == "enqueued":
        outcome = "Started."
    elif "workflow_id" in options:
        outcome = "A workflow with this id exists already, so nothing new was started. This is it."
    else:
        outcome = "Started once, though the form was submitted again."
    return visit.done(store.with_warnings(outcome), "/workflow", id=started.id)


def _matches(visit: Visit, store: Store) -> list[Row]:
    others = map(visit.text, ("application", "class_name", "config_name"))
    return store.query(_CHOSEN, visit.required("name"), *others)


def _form(visit: Visit, chosen: Row) -> ArgumentForm:
    return argument_form(chosen.schema, chosen.parameters, as_json=visit.text("as") == "json")


def _shape(chosen: Row) -> str:
    """Changes with a deploy that would read the boxes differently."""
    return hashlib.sha256(ascii(chosen.schema).encode()).hexdigest()[:16]


def _form_page(
    visit: Visit, store: Store, chosen: Row, problems: dict[str, str], status_code: int = 200
) -> Response:
    return visit.page(
        "start",
        status_code,
        chosen=chosen,
        form=_form(visit, chosen),
        queues=store.call("list_queue_names", application=chosen.application, max_rows=MAX_QUEUES),
        problems=problems,
        shape=_shape(chosen),
        form_key=uuid.uuid4(),
    )

"""Messages and requests to one workflow, and the events and streams that it publishes."""

import uuid

from starlette.responses import Response

from dbos_pg.errors import InvalidArgument, WorkflowNotFound
from dbos_pg.ui import value_parsing
from dbos_pg.ui.previews import headline
from dbos_pg.ui.requests import Visit
from dbos_pg.ui.store import Row, Store
from dbos_pg.ui.submissions import refusal_text, submission_id

PAGE_ROWS = 50
PREVIEW_CHARS = 2_000
REPLY_CHARS = 100_000
_PAGE = {"max_rows": PAGE_ROWS + 1, "max_chars": PREVIEW_CHARS}
_REPLY = """
    select status, serialization, left(coalesce(error, output), %s) as preview,
        octet_length(coalesce(error, output)) as bytes
    from dbos.request_outcome(%s, %s)
"""
_SENT = {
    "sent": "Sent.",
    "already_sent": "Sent once, though the form was submitted again.",
    "already_finished": "Nothing was sent: the workflow has ended.",
}
_DISCARDED = {
    "discarded": "Discarded.",
    "already_received": "Nothing changed: the workflow has read that message meanwhile.",
    "already_discarded": "Nothing changed: that message had been discarded already.",
}


def talk(visit: Visit, store: Store) -> Response:
    return _page(visit, store, {})


def send(visit: Visit, store: Store) -> Response:
    workflow_id, topic = visit.required("id"), visit.text("topic")
    wants_reply = visit.text("wants_reply") is not None
    try:
        message = _message(visit)
    except ValueError as error:
        return _page(visit, store, {"message": str(error)}, 400)
    try:
        with store.attempt():
            topic = _topic(topic, workflow_id, store)
            [sent] = store.call(
                "audited_send",
                workflow_id=workflow_id,
                message=message,
                topic=topic,
                idempotency_key=submission_id(visit, message, topic, wants_reply),
                wants_reply=wants_reply,
            )
    except InvalidArgument as error:
        return _page(visit, store, {"": refusal_text(error)}, 400)
    return visit.done(
        store.with_warnings(_SENT[sent.outcome]),
        "/talk",
        id=workflow_id,
        # The workflow is busy with this message, and so names no topic for the next.
        topic=topic,
        request=sent.message_id if wants_reply else None,
    )


def discard(visit: Visit, store: Store) -> Response:
    workflow_id = visit.required("id")
    [(outcome,)] = store.call(
        "discard_message", workflow_id=workflow_id, message_id=visit.required("message_id")
    )
    return visit.done(_DISCARDED[outcome], "/talk", id=workflow_id)


def _message(visit: Visit) -> str:
    """The format is never guessed: 007 and true are as likely to be text as not."""
    typed = visit.text("message") or ""
    if visit.text("format") == "text":
        return value_parsing.text(typed)
    if not typed.strip():
        raise ValueError("The message is empty. To send no value, type null.")
    return value_parsing.any_json(typed)


def _topic(typed: str | None, workflow_id: str, store: Store) -> str | None:
    """Space around a topic comes from pasting, and an empty box is no topic, unless the workflow
    waits on just what the box holds."""
    awaited, usual = _topics(workflow_id, store), (typed or "").strip() or None
    return next((topic for topic in (typed, typed or "") if topic in awaited), usual)


def _topics(workflow_id: str, store: Store) -> list[str | None]:
    return [topic for (topic,) in store.call("list_awaited_topics", workflow_id=workflow_id)]


def _page(visit: Visit, store: Store, problems: dict[str, str], status_code: int = 200) -> Response:
    workflow_id = visit.required("id")
    found = store.query(
        "select workflow_id, name, status from dbos.workflows where workflow_id = %s", workflow_id
    )
    if not found:
        raise WorkflowNotFound(f"there is no workflow {workflow_id!r}")
    subject = {"workflow_id": workflow_id}
    streams = store.call(
        "list_streams", **subject, start_key=visit.text("streams_from"), max_rows=PAGE_ROWS + 1
    )
    return visit.page(
        "talk",
        status_code,
        workflow=found[0],
        problems=problems,
        form_key=uuid.uuid4(),
        page_rows=PAGE_ROWS,
        topics=_topics(workflow_id, store),
        unread=store.call(
            "list_unread_messages", **subject, start=visit.position("unread_from"), **_PAGE
        ),
        events=store.call(
            "list_event_previews", **subject, start_key=visit.text("events_from"), **_PAGE
        ),
        streams=streams,
        **_followed_stream(visit, store, workflow_id, streams),
        **_reply(visit, store, workflow_id),
    )


def _followed_stream(
    visit: Visit, store: Store, workflow_id: str, streams: list[Row]
) -> dict[str, object]:
    """With no offset, it is the latest values that are shown, so that a refresh follows them."""
    if key := visit.text("stream"):
        found = store.call("list_streams", workflow_id=workflow_id, start_key=key, max_rows=1)
        streams = [stream for stream in found if stream.key == key]
    if not streams:
        return {"stream": None}
    stream = streams[0]
    is_following = visit.typed("offset") is None
    offset = max(stream.length - PAGE_ROWS, 0) if is_following else visit.position("offset")
    entries = store.call(
        "list_stream_previews",
        workflow_id=workflow_id,
        key=stream.key,
        start=offset,
        max_rows=PAGE_ROWS,
        max_chars=PREVIEW_CHARS,
    )
    return {"stream": stream, "entries": entries, "offset": offset, "is_following": is_following}


def _reply(visit: Visit, store: Store, workflow_id: str) -> dict[str, object]:
    if (request_id := visit.text("request")) is None:
        return {"reply": None}
    [reply] = store.query(_REPLY, REPLY_CHARS, workflow_id, request_id)
    error = None if reply.status == "replied" else headline(reply.preview)
    return {"reply": reply, "reply_error": error}

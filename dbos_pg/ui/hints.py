"""What an explanation offers: ids to link, and hints that can be buttons."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass

from dbos_pg.db.schema_name import DEFAULT_SCHEMA, quoted
from dbos_pg.errors import DatabaseUnavailable, WorkflowConflict
from dbos_pg.ui.store import Store

MAX_LINKS = 200
_LABELS = {
    "cancel_workflow": "Cancel it now",
    "recover_workflows": "Recover its executor's workflows",
    "register_queue": "Register the queue",
    "resume_queue": "Resume the queue",
    "resume_workflow": "Resume it",
    "retry_now": "Try the step now",
    "retry_workflow": "Retry it",
    "set_latest_version": "Make that version the latest",
    "set_workflow_delay": "Start it now",
    "set_workflow_version": "Move it to that version",
    "update_queue": "Raise the limit",
}
# As quote_literal writes it: with an E, and doubled backslashes, if the text has any.
_LITERAL = r"(?:(?<!\w)E)?'(?:[^']|'')*'"
_ONE_CALL = re.compile(rf"(\w+)\((?:{_LITERAL}|[^'();])*\);")
_BLANK = "'...'"


@dataclass(frozen=True)
class Button:
    function: str
    statement: str

    @property
    def label(self) -> str:
        return _LABELS[self.function]

    @property
    def digest(self) -> str:
        """Stands for the statement in a form, where a browser would change its line breaks."""
        return hashlib.sha256(self.statement.encode()).hexdigest()

    @property
    def is_on_workflow(self) -> bool:
        return "workflow" in self.function.split("_") or self.function == "retry_now"

    @property
    def locks_family(self) -> bool:
        return self.function == "retry_workflow" or "children => true" in self.statement


def button(hint: str | None, schema: str = DEFAULT_SCHEMA) -> Button | None:
    """None unless the hint is one whole call, with no blank for a person to fill."""
    opening = f"select {quoted(schema)}."
    if hint is None or not hint.startswith(opening):
        return None
    call = _ONE_CALL.fullmatch(hint, len(opening))
    if call is None or call[1] not in _LABELS or _BLANK in call[0]:
        return None
    return Button(call[1], hint)


def quoted_ids(text: str, store: Store) -> Iterator[tuple[str, str | None]]:
    """The text in pieces, each with the id of the workflow that it quotes, if it quotes one."""
    # An apostrophe follows a letter, and so opens nothing.
    pieces = re.split(rf"((?<!\w){_LITERAL})", text)
    ids = {piece: _unquoted(piece) for piece in pieces[1::2][:MAX_LINKS]}
    known = _existing([*ids.values()], store) if ids else ()
    for piece in pieces:
        yield piece, ids[piece] if ids.get(piece) in known else None


def _existing(ids: list[str], store: Store) -> set[str]:
    try:
        with store.attempt():
            return {row[0] for row in store.call("find_workflows", "workflow_id", workflow_ids=ids)}
    except (DatabaseUnavailable, WorkflowConflict):
        # A cluster cannot place every id, as when a node is down, and the text must still show.
        return set()


def _unquoted(literal: str) -> str:
    text = literal.removeprefix("E")[1:-1].replace("''", "'")
    return text.replace("\\\\", "\\") if literal.startswith("E") else text

"""What the forms that start a workflow or send it something have in common."""

import uuid

from dbos_pg.db.calls import to_json
from dbos_pg.errors import DBOSError
from dbos_pg.ui.requests import Visit

# The code of the warning that an id or a key was used before, with another payload.
USED_BEFORE = "01DB1"


def submission_id(visit: Visit, *contents: object) -> str:
    """The same for a double click, but not for a form that was changed after the Back button."""
    form_key = visit.text("form_key") or str(uuid.uuid4())
    return str(uuid.uuid5(uuid.NAMESPACE_OID, to_json([form_key, *map(ascii, contents)])))


def refusal_text(error: DBOSError) -> str:
    return " ".join([f"{str(error).rstrip('.')}.", *getattr(error, "__notes__", ())])

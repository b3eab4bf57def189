"""The names that the engine takes in its schema, which a user's objects may share."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

SQL_DIRECTORY = Path(__file__).parent.parent / "sql"
_CREATED = re.compile(
    r"create (?:or replace |unlogged )?(?:table|view|sequence|function|procedure) "
    r"(?:if not exists )?dbos\.(\w+)"
)


@cache
def relation_names() -> list[str]:
    """Our tables and views."""
    text = (SQL_DIRECTORY / "functions/management/own_relations.sql").read_text(encoding="utf-8")
    return re.findall(r"'(\w+)'", text.partition("array[")[2].partition("]")[0])


def all_names() -> list[str]:
    """Our tables, views, sequences and routines."""
    return _created_in(SQL_DIRECTORY.glob("*/**/*.sql"))


def official_names() -> list[str]:
    """Those that an official SDK creates too."""
    tables = _created_in(SQL_DIRECTORY.glob("migrations/0001_*.sql"))
    return [*tables, "enqueue_workflow", "send_message", "notifications_function"]


def _created_in(files: Iterable[Path]) -> list[str]:
    texts = (file.read_text(encoding="utf-8") for file in files)
    return sorted({name for text in texts for name in _CREATED.findall(text)})

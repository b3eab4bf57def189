"""The SQL reference, from the catalogue of a database that has the schema."""

import re
from collections import defaultdict

from tests.docs.reference.markdown import section

INTRODUCTION = """\
# SQL reference

<!-- Written by `make docs`, from the signatures and each `comment on`. -->

Everything is in the schema `dbos`, and names that start with `_` are internal. Pass optional
arguments by name, as in `priority => 1`. Functions are grouped by the lowest
[access level](dba.md) that may call them. Errors have [SQLSTATEs](../sql/README.md#sqlstates).
"""
SECTIONS = {
    "producer": "See [Queues](queues.md) and [Other languages](other-languages.md).",
    "results": "For a reader, and for a producer of the workflows that it enqueued.",
    "reader": "See [Other languages](other-languages.md) and [Listing](management.md#listing).",
    "operator": (
        "See [Management](management.md), [Queues](queues.md#changing-a-queue), "
        "[Schedules](schedules.md#managing) and [Deploys](deploys.md#rolling-back)."
    ),
    "owner": "Only the schema's owner may call these.",
    "anyone": "These have the caller's rights. See [Workflows in SQL](sql-workflows.md).",
    "simple_worker": "For a worker, of [one application](protocol.md#access) or of all.",
    "worker": "These are [the worker's protocol](../sql/README.md#the-workers-protocol).",
}
ROUTINES = """
    select level, proname,
        pg_get_function_arguments(oid), pg_get_function_result(oid), obj_description(oid, 'pg_proc')
    from dbos._listed_routines() inner join pg_proc on oid = signature
    where prorettype <> 'trigger'::regtype or level = 'anyone'
    order by proname, pronargs
"""
VIEWS = """
    select relname, obj_description(oid, 'pg_class'), array(
        select attname::text from pg_attribute where attrelid = pg_class.oid order by attnum
    )
    from pg_class
    where relnamespace = 'dbos'::regnamespace and relkind = 'v' and relname !~ '^_'
    order by relname
"""


def render(db):
    views = [
        (f"`{name}`", comment or "", ", ".join(f"`{column}`" for column in columns))
        for name, comment, columns in db.execute(VIEWS)
    ]
    routines = defaultdict(list)
    for level, name, arguments, result, comment in db.execute(ROUTINES):
        routines[level].append((_signature(name, arguments, result), comment or ""))
    sections = [
        section(_title(level), SECTIONS[level], ("Call", "Does"), routines[level])
        for level in sorted(routines, key=list(SECTIONS).index)
    ]
    about_views = r"A reader may select from these. In psql, `\d+` gives their types."
    views_section = section("Views", about_views, ("View", "Shows", "Columns"), views)
    return "\n".join([INTRODUCTION, views_section, *sections])


def _title(level):
    return level.capitalize().replace("_", " ")


def _signature(name, arguments, result):
    if result is None:
        return f"`call {name}({_as_typed(arguments)})`"
    gives = "" if result == "void" else f" → `{_as_typed(result)}`"
    return f"`{name}({_as_typed(arguments)})`{gives}"


def _as_typed(declaration):
    """As a person would write it, without the casts and capitals that Postgres adds."""
    text = declaration.replace("timestamp with time zone", "timestamptz")
    text = re.sub(r"::[\w.]+( precision)?(\[\])?|\bIN ", "", text).replace(" DEFAULT ", " = ")
    return re.sub(r"\b(NULL|TABLE|SETOF|INOUT)\b", lambda word: word[0].lower(), text)

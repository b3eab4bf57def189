"""Finds the mentions of `dbos` in sql/ that would be wrong in a schema of another name.

It reads the text before and after `rename` with Postgres's own lexer, and compares the two.
"""

import re

from pglast import parse_sql
from pglast.parser import scan

from dbos_pg.db.schema_name import marked, quoted, rename
from tests.support.odd_schema import ODD_NAME

CHANNEL = re.compile(r"\bdbos_pg_(?:work|results|control|replies)\b")
MENTION = re.compile(r"(?<!setting )\bdbos(?=\.)|(?<=\bschema )dbos\b")
# What is the same in every schema.
KEPT = re.compile(
    r"setting dbos\.\w+|dbos-pg|\"dbos migrate\"|dbos_pg \[0-9a-f\]|dbos_(?:pg_)?migrations"
    r"|dbos_(?:notifications|workflow_events|streams)_channel|_dbos_internal_queue|dbosspentuntil"
    r"|dbos_pg_citus|^dbos_pg:$|(?<= )dbos_pg\b"
)
LOCK_CALL = re.compile(r"\bpg_(?:try_)?advisory_\w+\(\s*")
OWN_KEY = re.compile(
    r"hashtextextended\('dbos_pg |dbos\._\w+_lock\(|1684172659, hashtext\((?:p_)?channel\)"
    r"|v_key|v_official_key"
)
CREATED = re.compile(r"create [a-z ]+? (?:dbos\.(\w+)|(\w+)\s+on dbos\.)")


def check(sql):
    sources = {file: file.read_text() for file in sorted(sql.rglob("*.sql"))}
    names = {"".join(found) for text in sources.values() for found in CREATED.findall(text)}
    for file, text in sources.items():
        for problem in problems(re.sub(r"\{\w+\}(?=[;\]])", "null", text), names):
            yield f"{file}: {problem}"


def problems(text, names):
    for call in LOCK_CALL.finditer(text):
        if not OWN_KEY.match(text, call.end()):
            yield f"{call[0].strip()} has a key that engines in other schemas would share"
    yield from _compare(text, rename(text, ODD_NAME), names)


def _compare(before, after, names):
    old, new = _tokens(before), _tokens(after)
    if len(old) != len(new):
        yield "another name changes how it is split into tokens"
        return
    # For each open parenthesis, whether it is in the first argument of format().
    in_format = [False]
    for index, ((kind, was), (_, now)) in enumerate(zip(old, new, strict=True)):
        previous = [text for _, text in old[max(index - 2, 0) : index]]
        if was == "(":
            in_format.append(previous[-1:] == ["format"])
        elif was == ")":
            in_format.pop()
        elif was == ",":
            in_format[-1] = False
        if "dbos" not in was:
            continue
        if was.startswith("$"):
            yield from _compare(_value(was), _value(now), names)
        elif kind == "SCONST":
            is_format = in_format[-1] or "raise" in previous
            is_parsed = [text for _, text in old[index + 1 : index + 3]] == ["::", "regnamespace"]
            expected = yield from _expected(_value(was), previous, is_format, is_parsed, names)
            if _value(now) != expected:
                yield f"{was} would become {now}. Write it as one string, directly in format()"
        elif was in ("dbos", '"dbos"') and now != quoted(ODD_NAME):
            yield f"{was} after {' '.join(previous)} would not be renamed"


def _expected(value, previous, is_format, is_parsed, names):
    name = quoted(ODD_NAME)
    if previous in (["current_setting", "("], ["set_config", "("]):
        return value
    if previous == ["hashtextextended", "("] and value.startswith("dbos_pg "):
        return marked("dbos_pg", ODD_NAME) + value.removeprefix("dbos_pg")
    if value == "dbos":
        return name if is_parsed else ODD_NAME
    if "dbos" in KEPT.sub("", CHANNEL.sub("", MENTION.sub("", value))):
        yield f"{value!r} has a mention of a kind that rename does not know"
    if "'dbos" in value:
        yield f"{value!r} has the name in a string within a string. Pass it through %L"
    for found in re.findall(r"(?<!setting )\bdbos\.(\w\w+)", value):
        if found not in names:
            yield f"dbos.{found} is not in the schema. Say 'setting dbos.{found}', or drop 'dbos.'"
    value = CHANNEL.sub(lambda channel: marked(channel[0], ODD_NAME), value)
    return MENTION.sub(lambda _: name.replace("%", "%%") if is_format else name, value)


def _tokens(text):
    return [
        (token.name, text[token.start : token.end + 1])
        for token in scan(text)
        if token.name not in ("SQL_COMMENT", "C_COMMENT")
    ]


def _value(string):
    return parse_sql(f"select {string}")[0].stmt.targetList[0].val.val.sval

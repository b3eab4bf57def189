"""Our SQL is written for a schema named `dbos`. This turns it into SQL for any other.

sql/README.md says which mentions of the name are changed.
"""

import hashlib
import os
import re
import shlex
from functools import lru_cache

from dbos_pg.errors import InvalidArgument, SchemaError

DEFAULT_SCHEMA = "dbos"
_LONGEST_NAME_BYTES = 63

_PLAIN, _ESCAPED = r"'(?:[^']|'')*+'", r"'(?:[^'\\]|''|\\.)*+'"
# A string goes on in the next one, if only a line break and comments lie between them.
_GAP = r"[ \t]*+(?:--[^\n]*+)?\n(?:\s|--[^\n]*+)*+"
_NAME = r"(?<![\w.@$-])dbos(?=\.[\w%])|(?<=\bschema )dbos(?![\w.-])"
_TOKEN = re.compile(
    rf"""
    --[^\n]* | /\*.*?\*/ | "[^"]*"
    | (?<![\w$])(?P<tag>\$(?:[^\W\d]\w*)?\$)(?P<body>.*?)(?P=tag)
    | (?P<string>(?<!\w)[eE]{_ESCAPED}(?:{_GAP}{_ESCAPED})*|{_PLAIN}(?:{_GAP}{_PLAIN})*)
    | (?<![\w.$])(?P<name>dbos)(?![\w$])
    """,
    re.VERBOSE | re.DOTALL,
)
_IN_STRING = re.compile(rf"{_NAME}|\b(?P<channel>dbos_pg_(?:work|results|control|replies))\b")
# What comes just before a mention or a string tells what it is.
_SETTING = re.compile(r"\b(?:current_setting\(|set_config\(|set|set local|reset|show|setting)\s*$")
_FORMAT = re.compile(r"\b(?:format\(|raise(?: \w+)?)\s*$")
_LOCK_KEY = re.compile(r"\bhashtextextended\(\s*$")


def checked_schema(schema: str | None) -> str:
    """The name that is given, else DBOS_SCHEMA, else `dbos`. Raises InvalidArgument."""
    subject = "schema"
    if schema is None:
        subject, schema = "DBOS_SCHEMA", os.environ.get("DBOS_SCHEMA") or DEFAULT_SCHEMA
    if not isinstance(schema, str) or not schema:
        fault = "must be a name"
    elif re.search(r"[\0\ud800-\udfff]", schema):
        fault = "must be valid Unicode without NUL"
    elif len(schema.encode()) > _LONGEST_NAME_BYTES:
        fault = f"must be at most {_LONGEST_NAME_BYTES} bytes"
    elif schema.startswith("pg_"):
        fault = "must not start with pg_, which Postgres reserves"
    else:
        return schema
    raise InvalidArgument(f"{subject} {fault}, not {schema!r}")


def quoted(schema: str) -> str:
    """As an identifier. Any other name than ours may be a keyword, now or in a later Postgres."""
    return schema if schema == DEFAULT_SCHEMA else '"' + schema.replace('"', '""') + '"'


def marked(name: str, schema: str) -> str:
    """This schema's own form of the name of a channel or a lock, which the database shares."""
    if schema == DEFAULT_SCHEMA:
        return name
    return f"{name}_{hashlib.sha256(schema.encode()).hexdigest()[:16]}"


def command_option(schema: str) -> str:
    """For a command that a message suggests, which would else act on the engine in `dbos`."""
    return "" if schema == DEFAULT_SCHEMA else f" --schema {shlex.quote(schema)}"


def migrate_command(schema: str) -> str:
    return f"`dbos-pg migrate{command_option(schema)}`"


def not_installed(schema: str) -> SchemaError:
    where = "this database" if schema == DEFAULT_SCHEMA else f"schema {quoted(schema)}"
    return SchemaError(f"dbos_pg is not installed in {where}. Run {migrate_command(schema)}.")


def rename(sql: str, schema: str) -> str:
    """Only for text that we wrote: a user's may say `dbos` and mean something else."""
    return sql if schema == DEFAULT_SCHEMA else _renamed_code(sql, schema, schema)


@lru_cache(1024)
def rename_statement(sql: str, schema: str, *, has_parameters: bool = True) -> str:
    """For psycopg, which reads `%` in a statement with parameters, even inside quotes."""
    if schema == DEFAULT_SCHEMA:
        return sql
    return _renamed_code(sql, schema, schema.replace("%", "%%") if has_parameters else schema)


def _renamed_code(sql: str, schema: str, spelling: str) -> str:
    def renamed(token: re.Match[str]) -> str:
        if "dbos" not in token[0]:
            return token[0]
        if token["tag"]:
            return _dollar_quoted(_renamed_code(token["body"], schema, spelling), token["tag"])
        if token["string"]:
            return _renamed_string(token, schema, spelling)
        if token["name"] and not _follows(_SETTING, token):
            return quoted(spelling)
        return token[0]

    return _TOKEN.sub(renamed, sql)


def _renamed_string(token: re.Match[str], schema: str, spelling: str) -> str:
    string, name = token[0], quoted(spelling)
    if _follows(_SETTING, token):
        return string
    if _follows(_LOCK_KEY, token):
        return string.replace("'dbos_pg ", f"'{marked('dbos_pg', schema)} ", 1)
    if string == "'dbos'":
        is_parsed = token.string.startswith("::regnamespace", token.end())
        text = _escaped(name if is_parsed else spelling)
        return f"E'{text}'" if "\\" in text else f"'{text}'"
    if "%" in string or _follows(_FORMAT, token):
        name = name.replace("%", "%%")
    # What a backslash means in a plain string depends on a setting of the caller's.
    if "\\" in name and string.startswith("'"):
        string = "E" + string.replace("\\", "\\\\")

    def renamed(mention: re.Match[str]) -> str:
        if mention["channel"]:
            return marked(mention[0], schema)
        return mention[0] if _follows(_SETTING, mention) else _escaped(name)

    result = _IN_STRING.sub(renamed, string)
    return token[0] if result == string else result


def _follows(pattern: re.Pattern[str], found: re.Match[str]) -> bool:
    return pattern.search(found.string, max(found.start() - 100, 0), found.start()) is not None


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace("'", "''")


def _dollar_quoted(body: str, tag: str) -> str:
    while (body + tag).index(tag) < len(body):
        tag = f"{tag[:-1]}_$"
    return f"{tag}{body}{tag}"

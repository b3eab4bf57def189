"""Postgres decides: no string in the package writes a row or names a table."""

import ast
import re

EXEMPT = "db/installer.py"
DML = re.compile(
    r"\b(insert\s+into|delete\s+from|merge\s+into|update\s+(only\s+)?\S+(\s+as)?(\s+\w+)?\s+set"
    r"|truncate\s+(table\b|dbos\.))",
    re.IGNORECASE,
)
CREATE_TABLE = re.compile(r"create (?:unlogged )?table (?:if not exists )?dbos\.(\w+)")


def check(package, sql):
    tables = "|".join(
        table for file in sql.rglob("*.sql") for table in CREATE_TABLE.findall(file.read_text())
    )
    table_name = re.compile(rf'(\bdbos"?\.|\b(from|join)\s+)"?({tables})\b', re.IGNORECASE)
    for file in sorted(package.rglob("*.py")):
        if file == package / EXEMPT:
            continue
        for line, text in _strings(ast.parse(file.read_text())):
            if found := DML.search(text):
                yield f"{file}:{line}: DML belongs in a SQL function: {found[0]}"
            elif found := table_name.search(text):
                yield f"{file}:{line}: names the table {found[3]}; use a function or a view"


def _strings(node):
    """Yield each string but docstrings. An f-string comes whole, with x for what it fills in."""
    match node:
        case ast.Expr(value=ast.Constant()):
            pass
        case ast.Constant(value=str(text)):
            yield node.lineno, text
        case ast.Constant(value=bytes(data)):
            yield node.lineno, data.decode(errors="replace")
        case ast.JoinedStr(values=parts):
            pieces = (part.value if isinstance(part, ast.Constant) else "x" for part in parts)
            yield node.lineno, "".join(pieces)
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _strings(child)

"""Keeps sql/revision, a number and a digest, in step with the functions and views.

A database takes new definitions only when the number has risen. Run as a script, this raises it.
"""

import hashlib
from pathlib import Path

from dbos_pg.db.installer import DEFINITION_FOLDERS


def check(sql):
    _, recorded = (sql / "revision").read_text().split()
    if recorded != _digest(sql):
        yield f"{sql / 'revision'}: the functions or views have changed; run `make revision`"


def bump(sql):
    number, recorded = (sql / "revision").read_text().split()
    if recorded != _digest(sql):
        (sql / "revision").write_text(f"{int(number) + 1} {_digest(sql)}\n")


def _digest(sql):
    folders = (*DEFINITION_FOLDERS, "citus")
    files = sorted(file for name in folders for file in (sql / name).rglob("*.sql"))
    contents = (f"{file.relative_to(sql)}\0{file.read_text('utf-8')}\0" for file in files)
    return hashlib.sha256("".join(contents).encode()).hexdigest()[:16]


if __name__ == "__main__":
    bump(Path("sql"))

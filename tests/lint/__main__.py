import sys
from pathlib import Path

from tests.lint import import_circles, python_boundary, revision, schema_mentions, sql_bodies

SQL, PACKAGE = Path("sql"), Path("dbos_pg")

problems = [
    *sql_bodies.check(SQL),
    *sql_bodies.check_line_lengths(SQL),
    *schema_mentions.check(SQL),
    *python_boundary.check(PACKAGE, SQL),
    *import_circles.check(PACKAGE.name),
    *revision.check(SQL),
]
sys.exit("\n".join(problems) or None)

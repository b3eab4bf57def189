import re
from pathlib import Path

from tests.sql.engine import rows

README = Path(__file__).parents[2] / "sql" / "README.md"


def test_anyone_can_be_the_worker(db):
    [script] = re.findall(r"```sql\n(.*?);\n```", README.read_text(), re.DOTALL)
    answers = [rows(db, statement) for statement in script.split(";\n")]
    assert answers[-1] == [("SUCCESS", 1, None)]
    assert rows(db, "select name, output from dbos.steps") == [("hello", 1)]

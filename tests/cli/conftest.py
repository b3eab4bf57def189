import io
import json
import shlex
import sys
from typing import NamedTuple

import pytest

from dbos_pg.cli import main


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def run(database_url, monkeypatch, capsys):
    """Runs a `dbos-pg` command line in this process, on the test's database, at 80 columns."""
    monkeypatch.setenv("DBOS_DATABASE_URL", database_url)
    monkeypatch.setenv("COLUMNS", "80")
    # The command changes both.
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)

    def run(line, *more, stdin=""):
        monkeypatch.setattr(sys, "argv", ["dbos-pg", *shlex.split(line), *more])
        monkeypatch.setattr(sys, "stdin", io.StringIO(stdin))
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit:
            main()
        return Ran(exit.value.code, *capsys.readouterr())

    return run

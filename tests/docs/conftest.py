import subprocess
from datetime import datetime, timedelta
from decimal import Decimal

import pytest

import dbos_pg as dbos
from tests.docs.pages import DOCS, Page
from tests.support import wait_until


@pytest.fixture
def psql(server, database_url):
    """Types a script into psql, and gives its output. An error or a warning fails the test."""

    def psql(script):
        options = ("--no-psqlrc", "--quiet", "--pset=footer=off", "--set=ON_ERROR_STOP=1")
        command = [server.binaries / "psql", *options, database_url]
        done = subprocess.run(command, input=script, capture_output=True, text=True, timeout=30)
        assert (done.returncode, done.stderr) == (0, "")
        return "\n".join(line.rstrip() for line in done.stdout.rstrip().splitlines()) + "\n"

    return psql


@pytest.fixture
def follow(psql):
    """Runs a SQL block, and checks that it ends with the output that the page shows."""

    def follow(block, prelude=""):
        output = psql(prelude + block.code)
        if block.output is None:
            return
        if "get_event" in block.code:
            # It does not wait, and the pages say to ask again.
            # That repeats the block's enqueue, which gives a notice.
            prelude += "set client_min_messages = warning;\n"
            wait_until(lambda: psql(prelude + block.code).endswith(block.output))
        else:
            assert output.endswith(block.output), output

    return follow


@pytest.fixture
def open_page(app, psql):
    """Opens a topic page. The test must then run every Python and SQL block on it."""
    pages = []

    def open_page(name, **names):
        usual = {"datetime": datetime, "timedelta": timedelta, "Decimal": Decimal}
        given = {"__name__": __name__, "dbos": dbos, "app": app, **usual, **names}
        pages.append(Page(DOCS / name, psql, given))
        return pages[-1]

    yield open_page
    assert [block.code for page in pages for block in page.not_run] == []

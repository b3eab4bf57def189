import uuid
from contextlib import ExitStack

import pytest
from psycopg import sql

from tests.interop.sdks import PROGRAMS, Official


@pytest.fixture(params=PROGRAMS)
def language(request):
    return request.param


@pytest.fixture
def start_official(language, tmp_path, database_url):
    """Starts official processes, which are killed before the database is dropped."""
    with ExitStack() as cleanup:

        def start_official():
            official = Official(language, tmp_path)
            cleanup.callback(official.kill)
            return official

        yield start_official


@pytest.fixture
def official(start_official):
    return start_official()


@pytest.fixture
def role(db):
    """A role that can log in, and has no rights yet."""
    name = f"official_{uuid.uuid4().hex}"
    db.execute(sql.SQL("create role {} login").format(sql.Identifier(name)))
    return name


@pytest.fixture
def charges(tmp_path):
    """Gives the number of each `charge` step that has run, under either SDK."""
    return lambda: [int(line) for line in (tmp_path / "charges").read_text().split()]

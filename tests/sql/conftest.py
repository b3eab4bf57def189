import pytest

from tests.sql.engine import Worker, call


@pytest.fixture
def connect(connect):
    """Makes a call that waits where it should not fail instead of hanging."""

    def impatient(*url):
        return connect(*url, options="-c lock_timeout=10s")

    return impatient


@pytest.fixture
def worker(db):
    """A worker of application `shop` that runs `job`, with the queue `jobs`."""
    call(db, "register_queue", "jobs", application="shop")
    return Worker(db, "worker")


@pytest.fixture
def other(connect):
    """A second connection."""
    return connect()


@pytest.fixture
def rival(worker, other):
    """A worker like `worker`, on the second connection."""
    return Worker(other, "rival")

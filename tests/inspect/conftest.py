import pytest

from tests.inspect.names import APP, JOB, QUEUE
from tests.sql.engine import Worker, call


@pytest.fixture
def worker(db):
    """A worker played in SQL, with a queue. Every name needs quoting."""
    call(db, "register_queue", QUEUE, application=APP)
    return Worker(db, "worker", APP, [{"name": JOB}], executor_id="o'clock", lease="1 hour")

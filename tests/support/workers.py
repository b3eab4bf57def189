"""Workers that serve the ledger's workflows, in a process of their own or in the test's."""

import json
from pathlib import Path

import pytest

from tests.support.ledger import Ledger
from tests.support.ledger_workflows import declare_workflows
from tests.support.processes import DBOS_PG

ROOT = Path(__file__).parents[2]
WORKER = (*DBOS_PG, "worker", "tests.support.ledger_app:app")
# Longer than any test, so that a takeover under it cannot have waited for the lease to end.
ENDLESS_LEASE = 3600


@pytest.fixture
def ledger(tmp_path):
    ledger = Ledger(tmp_path)
    yield ledger
    ledger.release()


@pytest.fixture
def spawn_worker(database_url, ledger, spawn):
    """Starts a worker process, without waiting for its launch. Takes the arguments of `DBOS`."""

    def spawn_worker(name, command=WORKER, **options):
        options = {"database_url": database_url, "lease": ENDLESS_LEASE, **options}
        environment = {
            "LEDGER_DIRECTORY": str(ledger.directory),
            "WORKER_NAME": name,
            "WORKER_OPTIONS": json.dumps(options),
            "DBOS_DATABASE_URL": options["database_url"],
        }
        return spawn(*command, cwd=ROOT, env=environment)

    return spawn_worker


@pytest.fixture
def launch_worker(make_app, ledger):
    """Launches a worker in this process, which is quicker, and gives its app."""

    def launch_worker(name, **options):
        app = make_app(**{"lease": ENDLESS_LEASE, **options})
        declare_workflows(app, ledger, name)
        app.launch()
        return app

    return launch_worker

"""A worker of either release, given URL DIRECTORY RELEASE SLOTS. SIGTERM ends it."""

import logging
import signal
import sys
from pathlib import Path

import dbos_pg as dbos
from tests.releases import changing, mid_flight, rolling, steps
from tests.releases.journal import Journal

APPLICATION = "shop"
SERVING = "serving"


def serve(url, directory, release, slots):
    logging.basicConfig(level=logging.WARNING)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    steps.journal, steps.release = Journal(Path(directory)), release
    app = dbos.DBOS(APPLICATION, url, max_threads=int(slots), max_tasks=int(slots))
    app.register(changing, mid_flight, rolling)
    with app:
        print(SERVING, flush=True)
        signal.sigwait([signal.SIGTERM])


if __name__ == "__main__":
    serve(*sys.argv[1:])

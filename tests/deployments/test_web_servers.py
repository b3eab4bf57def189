"""Each process of a web server is a worker."""

import os
import signal
import socket
import sys

import httpx
import pytest

from tests.deployments.helpers import assert_each_paid_once, column, open_bank
from tests.support import wait_until

WEB = "tests.deployments.web"
GUNICORN = f"gunicorn --preload --workers 2 --config python:{WEB} --bind 127.0.0.1:{{}} {WEB}:wsgi"
UVICORN = f"uvicorn --workers 2 --host 127.0.0.1 --port {{}} {WEB}:asgi"


@pytest.mark.parametrize(
    ("name", "command", "processes"),
    [("web", GUNICORN, 2), ("launched at import", GUNICORN, 3), ("web", UVICORN, 2)],
    ids=["gunicorn", "gunicorn with a launched master", "uvicorn"],
)
def test_a_killed_process_loses_nothing_and_a_stopped_server_leaves_no_worker(
    name, command, processes, database_url, ledger, spawn_worker
):
    def workers():
        return column(database_url, "select pid from dbos.worker_leases")

    open_bank(database_url)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    ledger.hold(name, "ship")
    web = spawn_worker(name, (sys.executable, "-m", *command.format(port).split()))
    wait_until(lambda: len(set(workers())) == processes)

    with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=30) as http:
        ids = [http.post("/").raise_for_status().json() for _ in range(10)]
    ledger.wait_for(name, "ship", count=10)
    [victim, *_] = column(
        database_url, "select pid from dbos.worker_leases as w, dbos._owned_by(w.worker_id)"
    )
    os.kill(victim, signal.SIGKILL)
    ledger.release()

    wait_until(
        lambda: set(column(database_url, "select status from dbos.workflows")) == {"SUCCESS"}
    )
    assert_each_paid_once(database_url, ids)
    assert len(ledger.entries(event="reserve")) == len(ids)

    wait_until(lambda: victim not in workers() and len(workers()) == processes)
    web.terminate()
    web.wait(30)
    assert set(workers()) <= {web.pid}
    assert "Traceback" not in web.log

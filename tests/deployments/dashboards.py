"""Starting the dashboard as a process, on loopback."""

import os
import re
import socket

from starlette.applications import Starlette
from starlette.routing import Mount

from dbos_pg.ui import create_app
from tests.support import wait_until
from tests.support.processes import DBOS_PG
from tests.ui.helpers import TOKEN


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for_port(port):
    def is_open():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_until(is_open)


def start_dashboard(spawn, database_url, *options):
    """Gives its port."""
    settings = {"DBOS_DATABASE_URL": database_url, "DBOS_UI_TOKEN": TOKEN}
    server = spawn(*DBOS_PG, "ui", "--port", 0, *options, env=settings)
    return int(wait_until(lambda: re.search(r"http://127\.0\.0\.1:(\d+)/", server.log))[1])


def alone():
    return create_app(token=TOKEN, allowed_hosts=[os.environ["PUBLIC_HOST"]])


def mounted():
    return Starlette(routes=[Mount("/ops/dbos", alone())])

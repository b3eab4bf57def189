"""`dbos-pg demo`."""

import logging
import os
import threading
import webbrowser
from contextlib import ExitStack
from typing import Annotated

import typer

from dbos_pg.cli.dev import export_line
from dbos_pg.cli.output import say
from dbos_pg.cli.signals import StopSignals
from dbos_pg.cli.ui import DEFAULT_PORT, Port, listen, require_extra, serve
from dbos_pg.db.connection import connect
from dbos_pg.db.installer import install
from dbos_pg.devserver import DevServer
from dbos_pg.devserver.server import LOOPBACK


def demo(
    port: Port = DEFAULT_PORT,
    opens_browser: Annotated[
        bool, typer.Option("--open/--no-open", help="Open the dashboard in a browser.")
    ] = True,
) -> None:
    """Show the dashboard of an invented shop, on a throwaway Postgres, until Ctrl-C."""
    require_extra()
    from dbos_pg.demo import services
    from dbos_pg.demo.shop import create_shop
    from dbos_pg.demo.traffic import Traffic
    from dbos_pg.ui import create_app

    _forget_other_databases()
    # The shop's failures are for the dashboard to show.
    logging.getLogger("dbos_pg").setLevel(logging.CRITICAL)
    signals = StopSignals()
    with ExitStack() as cleanup:
        listener = cleanup.enter_context(listen(LOOPBACK, port))
        say("Starting a throwaway Postgres, and running an hour of a shop's traffic on it...")
        url = cleanup.enter_context(DevServer(fsync=False)).url()
        with connect(url) as connection:
            install(connection)
        shop = create_shop(url)
        cleanup.callback(shop.shutdown)
        traffic = Traffic(shop, lambda: signals.received or services.closing.is_set())
        traffic.make_history(url)
        if signals.received:
            return

        customers = threading.Thread(target=traffic.keep_going, name="demo traffic")
        customers.start()
        cleanup.callback(customers.join)
        cleanup.callback(services.closing.set)
        address = f"http://{LOOPBACK}:{listener.getsockname()[1]}/"
        say(f"For psql and dbos-pg, in another terminal: {export_line(url)}")
        say(f"The dashboard is at {address} until Ctrl-C, which deletes the database.")
        if opens_browser:
            # Some browsers return only when they are closed.
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        serve(create_app(url), listener, lambda: signals.received)


def _forget_other_databases() -> None:
    """The likes of DBOS_DIRECT_URL and PGHOSTADDR would take effect even beside our own URL."""
    for name in list(os.environ):
        if name.startswith(("DBOS_", "PG")) and name not in ("PG_BIN", "DBOS_SCHEMA"):
            del os.environ[name]

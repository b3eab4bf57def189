"""`dbos-pg worker`."""

import logging
import time
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Annotated, cast

import typer

from dbos_pg import DBOS
from dbos_pg.cli.citus_workers import serve_cluster
from dbos_pg.cli.garbage_collection import relax_collector
from dbos_pg.cli.loading import load_app
from dbos_pg.cli.logs import configure_logging
from dbos_pg.cli.options import DatabaseUrl, refuse_extra_arguments, text_option
from dbos_pg.cli.processes import ShouldStop, run_in_processes
from dbos_pg.cli.schema_option import Schema
from dbos_pg.cli.signals import POLL_SECONDS, StopSignals
from dbos_pg.core.default_queue import stored_name
from dbos_pg.db import citus
from dbos_pg.db.connection import PoolMode, checked_pool_mode, connection_settings, open_connection
from dbos_pg.errors import DatabaseUnavailable, InvalidArgument

logger = logging.getLogger(__name__)


def worker(
    context: typer.Context,
    target: Annotated[
        str, typer.Argument(metavar="MODULE:APP", help="The app to run, such as shop.main:app.")
    ],
    queues: Annotated[
        list[str] | None,
        typer.Option(
            "--queue",
            metavar="NAME",
            help="Serve this queue and no other named one. Workflows with no queue still run. "
            "May be repeated.",
        ),
    ] = None,
    processes: Annotated[int, typer.Option(min=1, help="How many processes to run.")] = 1,
    nodes: Annotated[
        list[str] | None,
        typer.Option(
            "--node",
            metavar="HOST:PORT",
            help="With a Citus coordinator's URL, serve this node and not all. May be repeated.",
        ),
    ] = None,
    until_empty: Annotated[
        bool,
        typer.Option("--until-empty", help="Exit once no workflow is left that it could run."),
    ] = False,
    database_url: DatabaseUrl = None,
    schema: Schema = None,
    direct_url: Annotated[
        str | None,
        text_option(
            metavar="URL",
            help="The same database without its pooler, for the lease and for notifications.",
        ),
    ] = None,
    pool_mode: Annotated[
        str | None,
        text_option(
            metavar="MODE", help="What a proxy does with sessions: auto, session or transaction."
        ),
    ] = None,
) -> None:
    """Run an app's workflows until SIGINT or SIGTERM. A second signal exits at once."""
    refuse_extra_arguments(context)
    # Loading it here reports a bad name once, rather than once a process.
    app = load_app(target, schema)
    checked_pool_mode(pool_mode)
    names = [*map(stored_name, queues)] if queues else None
    mode = cast(PoolMode | None, pool_mode)
    job = _Job(target, database_url, names, until_empty, mode, direct_url, schema)
    settings = connection_settings(
        database_url or app._own_url(), pool_mode=mode or app._pool_mode, schema=app._schema
    )
    with closing(open_connection(settings)) as connection:
        is_cluster = citus.is_coordinator(connection)
    if is_cluster:
        configure_logging()
        serve_cluster(job.serve_at, settings, nodes or [], processes)
    elif nodes:
        raise InvalidArgument("--node needs the URL of a Citus coordinator that has been migrated")
    elif processes == 1:
        signals = StopSignals()
        job.serve(lambda: signals.received)
    else:
        run_in_processes(job.serve, processes)


@dataclass(frozen=True)
class _Job:
    """What each process does. It holds the app's name, since an app cannot be pickled."""

    target: str
    database_url: str | None
    queues: list[str] | None
    until_empty: bool
    pool_mode: PoolMode | None
    direct_url: str | None
    schema: str | None

    def serve_at(self, node_url: str, should_stop: ShouldStop) -> None:
        replace(self, database_url=node_url).serve(should_stop)

    def serve(self, should_stop: ShouldStop) -> None:
        relax_collector()
        app = load_app(self.target, self.schema)
        configure_logging()
        app.launch(
            self.database_url,
            queues=self.queues,
            pool_mode=self.pool_mode,
            direct_url=self.direct_url,
        )
        try:
            logger.info("serving %s", self.target)
            while not should_stop() and not (self.until_empty and _is_drained(app)):
                time.sleep(POLL_SECONDS)
            logger.info("shutting down")
        finally:
            app.shutdown()


def _is_drained(app: DBOS) -> bool:
    try:
        return app.is_drained()
    except DatabaseUnavailable:
        # The worker rides out an outage, so the command does too.
        return False

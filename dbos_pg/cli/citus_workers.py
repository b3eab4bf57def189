"""`dbos-pg worker` with a Citus coordinator's URL: worker processes for each node."""

import logging
import multiprocessing
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial

import psycopg

from dbos_pg.cli.processes import ShouldStop, join, kill_children, run_child
from dbos_pg.cli.signals import POLL_SECONDS, StopSignals
from dbos_pg.db import citus
from dbos_pg.db.connection import Connection, Settings, open_connection
from dbos_pg.errors import DatabaseUnavailable, InvalidArgument

logger = logging.getLogger(__name__)
LOOK_SECONDS = 2
PATIENCE_SECONDS = 30
ServeUrl = Callable[[str, ShouldStop], None]


class _Crew:
    """One node's processes, which stop when their pipe closes."""

    def __init__(self, serve: ServeUrl, url: str, count: int) -> None:
        context = multiprocessing.get_context("spawn")
        lifeline, self._our_end = context.Pipe(duplex=False)
        job = partial(_serve_when_up, serve, url)
        self.children = [
            context.Process(target=run_child, args=(job, lifeline)) for _ in range(count)
        ]
        for child in self.children:
            child.start()

    def stop(self) -> None:
        self._our_end.close()


class _Cluster:
    def __init__(self, serve: ServeUrl, settings: Settings, names: set[str], count: int) -> None:
        self._serve, self._settings, self._names, self._count = serve, settings, names, count
        self.crews: dict[citus.Node, _Crew] = {}
        self.dismissed: list[_Crew] = []
        self.waiting: set[citus.Node] = set()
        self._pruned_to = ""

    def look(self, coordinator: Connection) -> None:
        wanted = {
            node
            for node in citus.nodes(coordinator)
            if not self._names or self._names & _spellings(node)
        }
        for node in self.crews.keys() - wanted:
            logger.info("node %s has left the cluster", node)
            self.dismissed.append(self.crews.pop(node))
            self.dismissed[-1].stop()
        self.waiting &= wanted
        if unserved := wanted - self.crews.keys():
            faults = dict(coordinator.rows("select node, fault from dbos.nodes", []))
            for node in unserved:
                self._take_on(node, faults.get(node.number, "it has left"))
        [(self._pruned_to,)] = coordinator.rows("select dbos.prune_homes(%s)", [self._pruned_to])

    def _take_on(self, node: citus.Node, fault: str | None) -> None:
        if fault is None:
            logger.info("serving node %s", node)
            self.waiting.discard(node)
            self.crews[node] = _Crew(self._serve, node.url(self._settings), self._count)
        elif node not in self.waiting:
            logger.warning("%s. If it is new, run `dbos-pg migrate`.", fault)
            self.waiting.add(node)


def serve_cluster(serve: ServeUrl, settings: Settings, names: list[str], count: int) -> None:
    """Return when all have ended. If one fails, stop the others and raise DBOSError."""
    cluster = _Cluster(serve, settings, _checked_names(settings, names), count)
    signals = StopSignals(before_forced_exit=kill_children)
    look_at = 0.0
    try:
        while not signals.received:
            if time.monotonic() >= look_at:
                try:
                    with closing(open_connection(settings, PATIENCE_SECONDS)) as coordinator:
                        cluster.look(coordinator)
                except (DatabaseUnavailable, psycopg.Error) as error:
                    logger.warning("cannot look for new nodes: %s", error)
                look_at = time.monotonic() + LOOK_SECONDS
            statuses = [each.exitcode for crew in cluster.crews.values() for each in crew.children]
            if any(statuses) or (statuses and None not in statuses and not cluster.waiting):
                break
            time.sleep(POLL_SECONDS)
    finally:
        for crew in cluster.crews.values():
            crew.stop()
    join([each for crew in (*cluster.crews.values(), *cluster.dismissed) for each in crew.children])


def _checked_names(settings: Settings, names: list[str]) -> set[str]:
    with closing(open_connection(settings)) as coordinator:
        known = citus.nodes(coordinator)
    given = {name.strip().lower() for name in names}
    for name in given.difference(*map(_spellings, known)):
        raise InvalidArgument(f"there is no node {name!r}, only {', '.join(map(str, known))}")
    return given


def _spellings(node: citus.Node) -> set[str]:
    return {str(node).lower(), node.host.lower()}


def _serve_when_up(serve: ServeUrl, url: str, should_stop: ShouldStop) -> None:
    """A node that goes down during a launch must not stop the other nodes' workers."""
    while not should_stop():
        try:
            serve(url, should_stop)
            return
        except DatabaseUnavailable as error:
            logger.warning("%s", error)
            time.sleep(LOOK_SECONDS)

"""Stands where a replayed run expects its host. It has no connection and starts no thread."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import NoReturn, cast

from dbos_pg.api.app import DBOS
from dbos_pg.api.launches import launched
from dbos_pg.errors import NotLaunched
from dbos_pg.payloads import Formats
from dbos_pg.worker.worker import Worker


class OfflineHost:
    only_replays = is_strict = True
    callers_loop = None

    def __init__(self, app: DBOS) -> None:
        self.config, self.definitions = app._config, app._definitions
        self.formats = Formats(
            app._formats.serializers, is_strict=self.is_strict, reserializes=False
        )
        self.formats.context_vars, self.hooks = app._formats.context_vars, app._hooks
        self.lease = SimpleNamespace(version=version_of(app))
        self.let_go = _ignore

    @property
    def engine(self) -> NoReturn:
        raise NotLaunched("the app is only being checked")


def version_of(app: DBOS) -> str:
    return app._config.version or f"{app.name}-default"


@contextmanager
def standing_in(app: DBOS) -> Iterator[Worker]:
    """Bodies find their app through their worker, so it is listed with the launched ones."""
    worker = cast(Worker, OfflineHost(app))
    launched[worker] = app
    try:
        yield worker
    finally:
        del launched[worker]


def _ignore(*args: object, **kwargs: object) -> None:
    pass

"""Keeps a test from the database that the environment names."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from unittest.mock import patch

from dbos_pg.api.app import DBOS
from dbos_pg.api.client import Client
from dbos_pg.db.connection import Settings, connection_settings
from dbos_pg.errors import InvalidArgument


@contextmanager
def isolated_on(database_url: str) -> Iterator[None]:
    """In the block, whatever would reach the environment's database reaches this one instead."""
    own, outside = _address(connection_settings(database_url)), None
    with suppress(InvalidArgument):
        outside = _address(connection_settings(None))
    launch, engine, connect = DBOS._launch, Client._engine, Client._connect

    # Apps and clients that were made at import have read the environment already.
    def launch_here(
        app: DBOS, url: str | None, queues: Any, loop: Any, mode: Any = None, direct: Any = None
    ) -> None:
        address = _address(connection_settings(url or app._database_url))
        if address == outside:
            url = database_url
        if address in (own, outside) and (direct or app._direct_url):
            direct = database_url
        launch(app, url, queues, loop, mode, direct)

    def acting_for(client: Client) -> Client:
        address = _address(client._settings)
        is_moved = address == outside or (address == own and client._direct is not None)
        return stand_in if is_moved and not client._is_closed else client

    with (
        _environment(database_url),
        Client(database_url) as stand_in,
        patch.object(DBOS, "_launch", launch_here),
        patch.object(Client, "_engine", lambda client: engine(acting_for(client))),
        patch.object(Client, "_connect", lambda client: connect(acting_for(client))),
    ):
        yield


@contextmanager
def _environment(database_url: str) -> Iterator[None]:
    """`patch.dict` would also undo what other fixtures set meanwhile."""
    names = ("DBOS_DATABASE_URL", "DBOS_DIRECT_URL", "DBOS_POOL_MODE")
    before = {name: os.environ.pop(name) for name in names if name in os.environ}
    os.environ["DBOS_DATABASE_URL"] = database_url
    try:
        yield
    finally:
        os.environ.pop("DBOS_DATABASE_URL", None)
        os.environ.update(before)


def _address(settings: Settings) -> tuple[Any, ...]:
    return tuple(settings.get(key) for key in ("service", "host", "hostaddr", "port", "dbname"))

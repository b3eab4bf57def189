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
def isolated_on(database_url: str, schema: str | None = None) -> Iterator[None]:
    """In the block, whatever would reach the environment's database reaches this one instead."""
    own, outside = _address(connection_settings(database_url)), None
    with suppress(InvalidArgument):
        outside = _address(connection_settings(None))
    launch, engine, connect = DBOS._launch, Client._engine, Client._connect
    stand_ins: dict[str, Client] = {}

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
        if not is_moved or client._is_closed:
            return client
        return stand_ins.setdefault(client.schema, Client(database_url, schema=client.schema))

    with (
        _environment(database_url, schema),
        patch.object(DBOS, "_launch", launch_here),
        patch.object(Client, "_engine", lambda client: engine(acting_for(client))),
        patch.object(Client, "_connect", lambda client: connect(acting_for(client))),
    ):
        try:
            yield
        finally:
            for stand_in in stand_ins.values():
                stand_in.close()


@contextmanager
def _environment(database_url: str, schema: str | None) -> Iterator[None]:
    """`patch.dict` would also undo what other fixtures set meanwhile."""
    ours = {"DBOS_DATABASE_URL": database_url, **({"DBOS_SCHEMA": schema} if schema else {})}
    names = (*ours, "DBOS_DIRECT_URL", "DBOS_POOL_MODE")
    before = {name: os.environ.pop(name) for name in names if name in os.environ}
    os.environ.update(ours)
    try:
        yield
    finally:
        for name in ours:
            os.environ.pop(name, None)
        os.environ.update(before)


def _address(settings: Settings) -> tuple[Any, ...]:
    return tuple(settings.get(key) for key in ("service", "host", "hostaddr", "port", "dbname"))

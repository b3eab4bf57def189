"""Cuts an installer's connection that has gone silent.

An install may rightly say nothing for hours, and the functions that stall detection calls may not
exist yet. But it holds its lock only while at work, since the server ends it if it idles.
"""

import hashlib
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import psycopg

from dbos_pg.db.connection import Settings, open_connection
from dbos_pg.db.schema_name import DEFAULT_SCHEMA, quoted
from dbos_pg.errors import DatabaseUnavailable

# The official Python SDK migrates under the same key.
INSTALL_LOCK = 1234567890
LOOK_SECONDS = 5.0
# One look may fall just between the server's reply and its arrival.
LOOKS = 3


def install_lock(schema: str) -> int:
    """An install in any schema but `dbos` also holds INSTALL_LOCK, in shared mode."""
    if schema == DEFAULT_SCHEMA:
        return INSTALL_LOCK
    return int.from_bytes(hashlib.sha256(f"dbos_pg install {schema}".encode()).digest()[:7])


@contextmanager
def cut_if_silent(conn: psycopg.Connection[Any], schema: str) -> Iterator[None]:
    """Raises DatabaseUnavailable if the block goes on while no install is seen at work."""
    settings = Settings(
        conn.info.get_parameters(),
        password=conn.info.password or None,
        connect_timeout=5,
        autocommit=True,
        schema=schema,
    )
    is_over, is_cut = threading.Event(), threading.Event()

    def watch(peer: socket.socket) -> None:
        misses = 0
        while not is_over.wait(LOOK_SECONDS):
            misses = 0 if _is_any_install_at_work(settings) else misses + 1
            if misses >= LOOKS and not is_over.is_set():
                is_cut.set()
                # Unlike closing it, this wakes the thread that waits on it.
                with suppress(OSError):
                    peer.shutdown(socket.SHUT_RDWR)
                return

    with socket.socket(fileno=os.dup(conn.fileno())) as peer:
        threading.Thread(target=watch, args=[peer], name="dbos_pg install", daemon=True).start()
        try:
            yield
        except psycopg.OperationalError:
            if is_cut.is_set():
                raise DatabaseUnavailable(
                    f"the connection went silent while the {quoted(schema)} schema was read or "
                    "installed. It is safe to try again."
                ) from None
            raise
        finally:
            is_over.set()


def _is_any_install_at_work(settings: Settings) -> bool:
    try:
        with closing(open_connection(settings, LOOK_SECONDS)) as connection:
            [(is_free,)] = connection.rows(
                "select pg_catalog.pg_try_advisory_xact_lock_shared(%s)",
                [install_lock(settings.schema)],
            )
            return not is_free
    except (DatabaseUnavailable, psycopg.Error):
        return False

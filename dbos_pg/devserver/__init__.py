"""A private Postgres server, for development, demos, tests and benchmarks."""

from dbos_pg.devserver.binaries import find_binaries
from dbos_pg.devserver.errors import DevServerError
from dbos_pg.devserver.server import DevServer

__all__ = ["DevServer", "DevServerError", "find_binaries"]

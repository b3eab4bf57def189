"""Freezes this release under releases/, for every later one to upgrade. Run by `make freeze`."""

import lzma
import re
from importlib.metadata import version
from pathlib import Path

from dbos_pg.db import installer
from dbos_pg.devserver import DevServer
from tests.install.in_flight import EFFECTS, workflows_in_flight
from tests.install.schemas import pg_dump, psql

RELEASES = Path(__file__).parent / "releases"
# Commands and settings that only some versions of Postgres know.
_UNPORTABLE = re.compile(r"^(\\(un)?restrict |SET transaction_timeout ).*\n", re.MULTILINE)


def snapshot(server, url):
    """A script that installs this release in an empty database, with workflows in flight."""
    psql(server, url, installer.script())
    with workflows_in_flight(url):
        rows = pg_dump(server, url, "--data-only", "--disable-triggers")
    # The install makes some rows, which the dump has too.
    emptying = "".join(
        f"truncate {table} cascade;\n" for table in re.findall(r"(?m)^COPY (\S+)", rows)
    )
    return "\n".join(
        [
            installer.script(),
            f"{EFFECTS};",
            "set client_min_messages = warning;",
            emptying,
            _UNPORTABLE.sub("", rows),
        ]
    )


if __name__ == "__main__":
    with DevServer(fsync=False) as server:
        script = snapshot(server, server.url())
    RELEASES.mkdir(exist_ok=True)
    file = RELEASES / f"{version('dbos-pg')}.sql.xz"
    file.write_bytes(lzma.compress(script.encode()))
    print(f"Froze {file}. Commit it with the release.")

"""Runs Postgres's programs, as `nobody` when we are root, since they refuse to run as root."""

import os
import pwd
import subprocess
from collections.abc import Sequence
from pathlib import Path

from dbos_pg.devserver.errors import DevServerError


def hand_over(directory: Path) -> None:
    """Give a directory to the user that the programs run as."""
    if os.geteuid() == 0:
        nobody = pwd.getpwnam("nobody")
        os.chown(directory, nobody.pw_uid, nobody.pw_gid)


def spawn(
    program: Path, data: Path, arguments: Sequence[str], log: Path
) -> subprocess.Popen[bytes]:
    """Start a program on a data directory, in a session that Ctrl-C does not reach."""
    nobody = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
    descriptor = os.open(data, os.O_RDONLY | os.O_DIRECTORY)
    # Through an open descriptor, `nobody` reaches a directory whose parents are closed to it.
    data_path = f"/proc/self/fd/{descriptor}" if nobody else data
    try:
        with log.open("ab") as output:
            return subprocess.Popen(
                [program, "-D", data_path, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd="/",
                pass_fds=[descriptor],
                start_new_session=True,
                user=nobody.pw_uid if nobody else None,
                group=nobody.pw_gid if nobody else None,
                extra_groups=[] if nobody else None,
            )
    except PermissionError as error:
        raise DevServerError(
            f"{'the user nobody' if nobody else 'this user'} may not run {program}, and Postgres "
            "does not run as root. Set PG_BIN to a copy of Postgres that every user can read."
        ) from error
    finally:
        os.close(descriptor)

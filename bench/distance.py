"""Puts the database a millisecond away, behind a proxy that runs as a process of its own.

The tests' proxy will not do: asyncio rounds its timers up to whole milliseconds.
"""

import select
import socket
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median

import psycopg
from psycopg.conninfo import conninfo_to_dict

DELAY_SECONDS = 0.001
# Being woken for a message, and again when it is due, takes about this much of the delay.
OWN_SECONDS = 0.0002


@contextmanager
def distant(url: str) -> Iterator[str]:
    """Takes the URL of a server on a Unix socket, and gives one that is slower to reach."""
    address = conninfo_to_dict(url)
    name = f".s.PGSQL.{address['port']}"
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        command = [sys.executable, "-P", __file__, Path(folder, name), Path(address["host"], name)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as proxy:
            proxy.stdout.readline()
            yield url.replace(address["host"], folder)


def round_trip_seconds(url: str) -> float:
    with psycopg.connect(url, autocommit=True) as db:

        def once() -> float:
            started_at = time.perf_counter()
            db.pgconn.exec_(b"")
            return time.perf_counter() - started_at

        return median(once() for _ in range(100))


def _relay(own_path: str, server_path: str) -> None:
    """Until its input ends. What is read does not wait for what is being held."""
    listener = socket.create_server(own_path, family=socket.AF_UNIX)
    peers: dict[socket.socket, socket.socket] = {}
    held: deque[tuple[float, socket.socket, bytes]] = deque()
    unsent: dict[socket.socket, bytes] = {}
    print("ready", flush=True)
    while True:
        timeout = max(held[0][0] - time.monotonic(), 0) if held else None
        readable, _, _ = select.select([sys.stdin, listener, *peers], unsent, [], timeout)
        due_at = time.monotonic() + DELAY_SECONDS - OWN_SECONDS
        for source in readable:
            if source is sys.stdin:
                return
            if source is listener:
                client, server = listener.accept()[0], socket.socket(socket.AF_UNIX)
                server.connect(server_path)
                peers |= {client: server, server: client}
                continue
            data = b""
            with suppress(OSError):
                data = source.recv(1 << 18)
            held.append((due_at, peers[source] if data else peers.pop(source), data))
        while held and held[0][0] <= time.monotonic():
            _, target, data = held.popleft()
            if data:
                unsent[target] = unsent.get(target, b"") + data
            else:
                with suppress(OSError):
                    target.shutdown(socket.SHUT_WR)
        for target in list(unsent):
            if rest := _send(target, unsent.pop(target)):
                unsent[target] = rest


def _send(target: socket.socket, data: bytes) -> bytes:
    """Gives what is left to send."""
    try:
        return data[target.send(data, socket.MSG_DONTWAIT) :]
    except BlockingIOError:
        return data
    except OSError:
        return b""


if __name__ == "__main__":
    _relay(*sys.argv[1:])

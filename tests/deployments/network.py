"""Two network namespaces joined by a cable: one for programs, one for the servers' addresses.

They have no other route, and no name, so they vanish with the processes that the test started.
"""

import os
import subprocess

import pytest

from tests.deployments.helpers import program
from tests.support import wait_until

SERVERS_MAC = "02:00:00:00:00:01"
# Without root, a user namespace gives the right to make the others.
_NEW_USER = () if os.geteuid() == 0 else ("--user", "--map-root-user")
_SAME_USER = () if os.geteuid() == 0 else ("--user", "--preserve-credentials")


class Network:
    def __init__(self, spawn):
        self._spawn = spawn
        self._addresses = {}
        servers = self._namespace(program("unshare"), *_NEW_USER)
        self._among_servers = _enter(servers)
        programs = self._namespace(*self._among_servers, "unshare")
        # Put before a command, this runs it on the far side of the cable.
        self.remotely = _enter(programs)
        _ip(
            self._among_servers,
            f"link add cable address {SERVERS_MAC} type veth peer name cable netns {programs.pid}",
        )
        for side, address in (self._among_servers, "192.0.2.100"), (self.remotely, "192.0.2.200"):
            _ip(side, f"address add {address}/24 dev cable")
            _ip(side, "link set cable up")

    def attach(self, server):
        """Gives the address at which remote programs reach a server's Unix socket."""
        address = self._addresses[server] = f"192.0.2.{len(self._addresses) + 1}"
        self.reconnect(server)
        # A fixed neighbour keeps a cut silent: no failed ARP request reports it.
        _ip(self.remotely, f"neighbour add {address} lladdr {SERVERS_MAC} dev cable nud permanent")
        self._spawn(
            *self._among_servers,
            *(program("socat"), "-d", "-d"),
            f"TCP-LISTEN:5432,bind={address},fork,nodelay,backlog=64",
            f"UNIX-CONNECT:{server.host}/.s.PGSQL.{server.port}",
        ).wait_for_log("listening")
        return address

    def cut(self, server):
        _ip(self._among_servers, f"address delete {self._addresses[server]}/32 dev cable")

    def reconnect(self, server):
        _ip(self._among_servers, f"address add {self._addresses[server]}/32 dev cable")

    def _namespace(self, *unshare):
        holder = self._spawn(*unshare, "--net", "sh", "-c", "echo ready; exec sleep 120")
        wait_until(lambda: holder.output or holder.poll() is not None)
        if not holder.output:
            pytest.fail(f"this test needs root, or unprivileged user namespaces: {holder.log}")
        return holder


def _enter(holder):
    return (program("nsenter"), f"--target={holder.pid}", *_SAME_USER, "--net")


def _ip(side, command):
    subprocess.run([*side, program("ip"), *command.split()], check=True, timeout=10)

"""Hosts on one machine: network namespaces, joined by veth pairs, with no way out."""

import asyncio
import ctypes
import json
import os
import secrets
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from thunderloom.launch.agent_process import AgentProcess
from thunderloom.protocol.home import Home

_CLONE_NEWNET = 0x40000000


@dataclass(frozen=True)
class Host:
    namespace: str
    home: Home

    @property
    def name(self):
        return self.home.path.name

    def run(self, coroutine):
        """On a thread inside the namespace, whose sockets and child processes are there too."""

        def inside():
            with Path("/run/netns", self.namespace).open() as handle:
                if ctypes.CDLL(None, use_errno=True).setns(handle.fileno(), _CLONE_NEWNET):
                    raise OSError(ctypes.get_errno(), "setns")
            return asyncio.run(coroutine)

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(inside).result()

    def spawn_agent(self, *options):
        async def spawn():
            # No address limit: inside a namespace, every interface is the test's own.
            arguments = ["--name", self.name, *options]
            return AgentProcess(self.home, arguments, environment={"THUNDERLOOM_HOST": ""})

        return self.run(spawn())

    def ip(self, *arguments):
        return _ip("-n", self.namespace, *arguments)

    def sent_bytes(self, interface):
        (link,) = json.loads(self.ip("-s", "-j", "link", "show", interface))
        return link["stats64"]["tx"]["bytes"]

    def limit_rate(self, interface, megabits, burst="64kb"):
        shaper = ["tbf", "rate", f"{megabits}mbit", "burst", burst, "latency", "50ms"]
        command = ["tc", "qdisc", "replace", "dev", interface, "root", *shaper]
        _ip("netns", "exec", self.namespace, *command)

    def lift_limit(self, interface):
        _ip("netns", "exec", self.namespace, "tc", "qdisc", "delete", "dev", interface, "root")

    @contextmanager
    def dropping_packets(self, interface, megabits):
        """The link stays up, so nothing is told. Afterwards it has this rate."""
        queue = ["tc", "qdisc", "replace", "dev", interface, "root", "pfifo", "limit", "0"]
        _ip("netns", "exec", self.namespace, *queue)
        try:
            yield
        finally:
            self.limit_rate(interface, megabits)

    def reset_connection(self, pid):
        """One of that process's. Gives whether it had any."""
        sockets = ["netns", "exec", self.namespace, "ss", "--tcp", "--numeric", "--no-header"]
        for line in _ip(*sockets, "--processes").decode().splitlines():
            if f"pid={pid}," in line:
                own, other = line.split()[3:5]
                return bool(_ip(*sockets, "--kill", "src", own, "dst", other))
        return False

    def plug_in(self, interface, address, megabits):
        self.ip("address", "add", address, "dev", interface)
        self.ip("link", "set", interface, "up")
        self.limit_rate(interface, megabits)


class Network:
    def __init__(self, folder, stack):
        self._folder = folder
        self._stack = stack

    def host(self, name):
        """It forwards nothing, whatever this machine does."""
        host = Host(f"thunderloom-{secrets.token_hex(4)}", Home(self._folder / name))
        _ip("netns", "add", host.namespace)
        self._stack.callback(_ip, "netns", "delete", host.namespace)
        host.ip("link", "set", "lo", "up")
        _ip("netns", "exec", host.namespace, "sh", "-c", "echo 0 > /proc/sys/net/ipv4/ip_forward")
        return host

    def cable(self, one, other, subnet, megabits, prefix=24):
        """`one` gets address 1 and the interface `to-<other>`, and `other` the reverse."""
        self.veth(one, f"to-{other.name}", other, f"to-{one.name}")
        one.plug_in(f"to-{other.name}", f"{subnet}.1/{prefix}", megabits)
        other.plug_in(f"to-{one.name}", f"{subnet}.2/{prefix}", megabits)

    def lan(self, hosts, subnet, megabits):
        """A switch, which each host reaches through its interface `lan`."""
        switch = self.host("switch")
        switch.ip("link", "add", "switch", "up", "type", "bridge")
        for number, host in enumerate(hosts, 1):
            self.veth(host, "lan", switch, f"port{number}")
            switch.ip("link", "set", f"port{number}", "master", "switch", "up")
            host.plug_in("lan", f"{subnet}.{number}/24", megabits)

    def veth(self, one, interface, other, other_interface):
        near = ["name", interface, "netns", one.namespace]
        far = ["name", other_interface, "netns", other.namespace]
        _ip("link", "add", *near, "type", "veth", "peer", *far)

    def start_agents(self, *hosts):
        async def all_of(step):
            await asyncio.gather(*map(step, agents))

        agents = []
        self._stack.callback(lambda: asyncio.run(all_of(AgentProcess.stop)))
        agents.extend(host.spawn_agent() for host in hosts)
        asyncio.run(all_of(AgentProcess.started))


@contextmanager
def network(folder):
    with ExitStack() as stack:
        yield Network(folder, stack)


def can_make_namespaces():
    if os.geteuid() or not all(map(shutil.which, ("ip", "tc", "unshare"))):
        return False
    return subprocess.run(["unshare", "--net", "true"], check=False).returncode == 0


def _ip(*arguments):
    return subprocess.check_output(["ip", *arguments])

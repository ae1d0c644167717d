"""`thunderloom agent`."""

import asyncio
import logging
import os
import resource
import signal
import sys

from thunderloom.cli.output import note, out
from thunderloom.daemon.agent import Agent
from thunderloom.daemon.listeners import AgentOptions, listening_agent
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.launch.agent_process import AgentProcess, agent_command
from thunderloom.launch.app_location import require_permanent_location
from thunderloom.launch.end_agent import DRAIN_TIMEOUT_S, end_agent
from thunderloom.launch.upgrade import await_replacement, own_origin
from thunderloom.protocol.app_nap import prevent_app_nap
from thunderloom.protocol.bundle import Bundle
from thunderloom.protocol.client import Client
from thunderloom.protocol.home import Home, Origin
from thunderloom.protocol.lock_holder import find_agent

_OPEN_FILES = 10_240  # macOS's OPEN_MAX. A process starts with 256.
_SSH_WARNING = (
    "When you log out, macOS may keep this agent off the local network. "
    "`thunderloom daemon on` runs one that needs no permission."
)


def run_agent(home: Home, options: AgentOptions, tethered: bool) -> None:
    """A tethered agent ends when its standard input closes. Any other restarts after an update."""
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # until the loop handles it
    home.create()
    _raise_open_file_limit()
    prevent_app_nap()
    log = logging.FileHandler(home.logs / "agent.log")  # bounded by `rotate_logs`
    logging.basicConfig(handlers=[log], format="%(asctime)s %(name)s: %(message)s")
    if asyncio.run(_serve(home, options, tethered)):
        # The other options are stored, and may have been changed since.
        command = agent_command(AgentOptions(host=options.host, port=options.port).as_flags())
        os.execv(command[0], command)


async def start_in_background(home: Home, options: AgentOptions) -> None:
    async with Client(home) as client:
        if not await client.is_running():
            require_permanent_location(Bundle.running())
            await AgentProcess(home, options.as_flags(), tethered=False).started()
            if sys.platform == "darwin" and "SSH_CONNECTION" in os.environ:
                note(_SSH_WARNING)
        elif options != AgentOptions(host=options.host):
            cause = "An agent is already running, so these flags would have no effect."
            raise ThunderloomError.of("input", cause, "First run `thunderloom agent --stop`.")
        out.print(_summary(await client.status()))


async def stop_agent(home: Home) -> None:
    contact = home.contact()
    if contact and contact.local_nodes and find_agent(home, contact):
        cause = "The running agents are those of --local-nodes."
        raise ThunderloomError.of("input", cause, "End the command that started them.")
    was_running = contact and await end_agent(home, contact)
    out.print("The agent has stopped." if was_running else "No agent is running.")


async def _serve(home: Home, options: AgentOptions, tethered: bool) -> bool:
    """Run the agent. Returns whether it stopped in order to restart as a new version."""
    origin = own_origin()
    async with listening_agent(home, options, origin) as agent:
        loop = asyncio.get_running_loop()
        is_under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
        for ending in signal.SIGINT, signal.SIGTERM, *[signal.SIGHUP] * (not is_under_nohup):
            loop.add_signal_handler(ending, agent.stopping.set)
        if tethered:
            loop.add_reader(0, _stop_if_stdin_closed, agent)
        asked_to_drain = asyncio.Event()
        loop.add_signal_handler(signal.SIGUSR1, asked_to_drain.set)
        draining = asyncio.create_task(_stop_when_idle(agent, asked_to_drain))
        printing = asyncio.create_task(_print_summaries(agent))
        upgrading = asyncio.create_task(_stop_after_update(agent, None if tethered else origin))
        try:
            await agent.run()
            return upgrading.done() and upgrading.result()
        finally:
            for task in (printing, upgrading, draining):
                task.cancel()


async def _stop_when_idle(agent: Agent, asked: asyncio.Event) -> None:
    await asked.wait()
    await agent.stop_for_update(DRAIN_TIMEOUT_S)


async def _stop_after_update(agent: Agent, origin: Origin | None) -> bool:
    is_replaced = origin is not None and await await_replacement(origin)
    return is_replaced and await agent.stop_for_update(DRAIN_TIMEOUT_S)


def _raise_open_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _stop_if_stdin_closed(agent: Agent) -> None:
    if not os.read(0, 1024):
        asyncio.get_running_loop().remove_reader(0)
        agent.stopping.set()


async def _print_summaries(agent: Agent) -> None:
    async for line in agent.changes.snapshots(lambda: _summary(agent.status())):
        out.print(line)


def _summary(status: Status) -> str:
    own = status.this_mac
    others = ", ".join(node.name for node in status.nodes if not node.this_mac)
    line = f"{own.name} is at {own.address}" + (f", paired with {others}." if others else ".")
    if code := status.pairing_code:
        hint = f"On another Mac, enter it in the app or run: thunderloom pair {own.address} {code}"
        return f"{line}\nPairing code: {code}\n{hint}"
    return (
        line
        if others
        else f"{line}\nIts pairing code was cancelled after wrong attempts. A new one will follow."
    )

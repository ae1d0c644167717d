"""Real agents for tests, and short ways to use them."""

import asyncio
import subprocess
import sys
from contextlib import AsyncExitStack, contextmanager

import psutil
from typer.testing import CliRunner

from thunderloom.cli.main import app
from thunderloom.domain.deployment import DeployRequest
from thunderloom.domain.privacy import trustable_networks
from thunderloom.domain.request import Message, Request
from thunderloom.domain.sampling import Sampling
from thunderloom.launch.agent_process import AgentProcess
from thunderloom.launch.local_nodes import local_nodes
from thunderloom.protocol.client import Client
from thunderloom.protocol.home import Home

STORY = "Write a long story about a lighthouse."


@contextmanager
def running_nodes(folder, count):
    """`--local-nodes`, for a fixture that outlasts each test's event loop."""
    home, stack = Home(folder), AsyncExitStack()
    with asyncio.Runner() as runner:
        runner.run(stack.enter_async_context(local_nodes(home, count)))
        try:
            yield home
        finally:
            runner.run(stack.aclose())


@contextmanager
def running_agents(folder, names, memory="1500MB"):
    arguments = ["--host", "127.0.0.1", "--port", "0", "--memory-limit", memory]
    agents = [AgentProcess(Home(folder / name), ["--name", name, *arguments]) for name in names]

    async def all_of(step):
        await asyncio.gather(*map(step, agents))

    try:
        asyncio.run(all_of(AgentProcess.started))
        yield agents
    finally:
        asyncio.run(all_of(AgentProcess.stop))


async def status_of(home):
    async with Client(home) as client:
        return await client.status()


async def start_agent(folder, name, *arguments):
    agent = AgentProcess(Home(folder / name), ["--name", name, "--port", "0", *arguments])
    await agent.started()
    return agent


async def deploy(client, model, plan=None, **options):
    started = await client.deploy(DeployRequest(model=str(model), plan=plan, **options))
    return await client.wait_ready(started.id)


async def stop_all(client):
    for deployment in (await client.status()).deployments:
        await client.stop(deployment.id)
    await forget_models(client)


async def forget_models(client):
    """Remembered plans and measurements would change the next test's plans."""
    history = (await client.status()).history
    for model in {*history.deployments, *(item.model for item in history.measurements)}:
        await client.forget_model(model)


async def set_trust(client, is_trusted):
    """Wait until the running model, if any, has followed."""
    (shared,) = trustable_networks((await client.status()).nodes)
    await client.trust_network(shared if is_trusted else None)

    def has_followed(status):
        used = [link for d in status.deployments for t in d.transports for link in t.links]
        is_ready = all(d.state == "ready" for d in status.deployments)
        return is_ready and {link.encrypted for link in (*status.links, *used)} == {not is_trusted}

    await until(client, has_followed, 60)


def request_for(*turns, **sampling):
    roles = ("user", "assistant") * len(turns)
    messages = [Message(role=role, content=text) for role, text in zip(roles, turns, strict=False)]
    return Request(messages=messages, sampling=Sampling(**{"temperature": 0} | sampling))


async def ask(client, deployment, *turns, **sampling):
    (result,) = await client.complete(deployment.id, request_for(*turns, **sampling))
    return result


async def until(client, condition, timeout_s=30):
    return await asyncio.wait_for(client.wait_for(condition), timeout_s)


async def eventually(condition, timeout_s=15):
    async with asyncio.timeout(timeout_s):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.05)


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def thunderloom(*arguments, **options):
    command = [sys.executable, "-m", "thunderloom", *map(str, arguments)]
    options = {"input": "", "timeout": 180} | options
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def in_process(*arguments, typed=None):
    """A command's standard output, without the time that a process takes to start. It may raise."""
    done = CliRunner().invoke(app, list(map(str, arguments)), typed, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout

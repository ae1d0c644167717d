"""`pair`, `unpair`, `role`, `trust`, `code` and `stop`."""

from collections.abc import Sequence

from thunderloom.cli.output import out, printable
from thunderloom.domain.deployment import Deployment
from thunderloom.domain.node import Node, Role
from thunderloom.domain.privacy import trustable_networks
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.launch.connect import connect
from thunderloom.models.references import resolve_reference
from thunderloom.planner.validation import unknown_node
from thunderloom.protocol.client import Client
from thunderloom.protocol.home import Home


async def pair(address: str, code: str) -> None:
    async with connect(Home.default()) as connection:
        node = await connection.client.pair(address, code)
    out.print(f"Paired with {node.name}.")


async def unpair(name: str) -> None:
    async with connect(Home.default()) as connection:
        await connection.client.unpair(name)
    out.print(f"{name} is no longer paired.")


async def set_role(name: str, role: Role) -> None:
    async with connect(Home.default()) as connection:
        node = named_node(await connection.client.status(), name)
        await connection.client.configure(name, node.settings.model_copy(update={"role": role}))
    out.print(f"The role of {name} is now {role}.")


async def trust(typed: str | None) -> None:
    async with connect(Home.default()) as connection:
        status = await connection.client.status()
        networks = {str(each.addresses): each for each in trustable_networks(status.nodes)}
        listed = f"The Macs share {', '.join(map(str, networks.values())) or 'no network'}."
        trusted = status.this_mac.settings.trusted_network
        if typed is None:
            out.print(listed)
        elif typed == "off" or typed in networks:
            await connection.client.trust_network(trusted := networks.get(typed))
        else:
            cause = f"{typed} is not a network that joins the Macs. {listed}"
            raise ThunderloomError.of("input", cause, "Give one's addresses, or `off`.")
    out.print(f"Tensors cross {trusted} unencrypted." if trusted else "No network is trusted.")


async def show_code() -> None:
    async with Client() as client:
        code = await client.new_code()
        address = (await client.status()).this_mac.address
    out.print(f"Pairing code: {code}\nOn another Mac: thunderloom pair {address} {code}")


async def stop(model: str | None) -> None:
    async with Client() as client:
        status = await client.status() if await client.is_running() else Status()
        workers = [w for w in status.embedding_workers if model in (None, w.model, w.spec.name)]
        deployed = status.deployments
        for deployment in () if model and workers else named_deployments(deployed, model):
            await client.stop(deployment.id)
            out.print(printable(f"Stopped {deployment.model}."))
        for worker in workers:
            await client.unload(worker.model)
            stays = worker.id in {each.id for each in (await client.status()).embedding_workers}
            outcome = "{} is in use, and is unloaded afterwards." if stays else "Stopped {}."
            out.print(printable(outcome.format(worker.model)))
    if not (deployed or workers):
        out.print("No model is deployed.")


def named_node(status: Status, name: str | None) -> Node:
    """The node of that name, or this Mac if `name` is None."""
    if name is None:
        return status.this_mac
    if (node := status.node(name)) is None:
        raise ThunderloomError(unknown_node(name, [node.name for node in status.nodes]))
    return node


def named_deployments(deployed: Sequence[Deployment], model: str | None) -> Sequence[Deployment]:
    """The deployments of that model, or all of them if `model` is None."""
    if model is None:
        return deployed
    named = [item for item in deployed if model in (item.id, item.name)]
    if chosen := named or [item for item in deployed if item.model == resolve_reference(model)]:
        return chosen
    fix = "`thunderloom status` lists the deployed models."
    raise ThunderloomError.of("input", f"{model} is not deployed.", fix)

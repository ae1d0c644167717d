"""`apply`, `free` and `share`: change where a model runs without dropping replies."""

from rich.text import Text

from thunderloom.cli.cluster import named_deployments, named_node
from thunderloom.cli.deployments.ensure_deployed import await_ready, has_new_revision
from thunderloom.cli.output import note, notes, out, printable
from thunderloom.domain.deployment import Deployment, ImprovementPolicy
from thunderloom.domain.plan import Plan
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.launch.connect import connect
from thunderloom.models.planner_inputs.plan_files import read_plan
from thunderloom.protocol.client import Client
from thunderloom.protocol.home import Home

_IMPROVEMENTS: dict[ImprovementPolicy, str] = {"offer": "offered", "use": "used automatically"}


async def apply(
    model: str | None, plan: str | None, improvements: ImprovementPolicy | None, allow_slow: bool
) -> None:
    """Change the plan or the improvements setting. Given neither, take the offer or new files."""
    async with Client() as client:
        running = _only_deployment(await client.status(), model)
        if improvements and plan is None:
            await client.set_improvements(running.id, improvements)
            out.print(f"A Mac that returns or a better link is now {_IMPROVEMENTS[improvements]}.")
            return
        is_outdated = await has_new_revision(client, running)
        wanted = _offered(running, is_outdated) if plan is None else read_plan(plan)
        request = running.request(wanted)
        terms = {
            "improvements": improvements or running.improvements,
            "allow_slow_device": allow_slow or running.allow_slow_device,
        }
        changing = await client.deploy(request.model_copy(update=terms))
        try:
            changed = await await_ready(client, changing.id)
        except ThunderloomError:
            if (now := (await client.status()).deployment(changing.id)) and now.state == "ready":
                note(f"The change was undone, and {now.name} runs as {now.plan}", style="yellow")
            raise
    out.print(printable(f"{changed.model} runs as {changed.plan}"))


async def free(name: str | None, force: bool) -> None:
    async with connect(Home.default()) as connection:
        client = connection.client
        before = await client.status()
        name = named_node(before, name).name
        with notes.status(Text(f"Freeing {name}")):
            await client.free(name, force)
            after = await client.wait_for(lambda status: _has_left(name, status))
    out.print(f"{name} is free, until `thunderloom share`.")
    for item in after.deployments:
        if item.state == "waiting":
            note(" ".join(map(str, item.problems[:1])), style="yellow")
        elif (old := before.deployment(item.id)) and old.plan != item.plan:
            out.print(printable(f"{item.model} now runs as {item.plan}"))


async def share(name: str | None) -> None:
    async with connect(Home.default()) as connection:
        node = named_node(await connection.client.status(), name)
        shared = node.settings.model_copy(update={"paused": False})
        await connection.client.configure(node.name, shared)
    out.print(f"Models can use {node.name} again.")


def _has_left(name: str, status: Status) -> bool:
    return not any(item.is_starting and name in item.plan.nodes for item in status.deployments)


def _only_deployment(status: Status, model: str | None) -> Deployment:
    match named_deployments(status.deployments, model):
        case [only]:
            return only
        case []:
            fix = "Deploy one with `thunderloom run` or `thunderloom serve`."
            raise ThunderloomError.of("input", "No model is deployed.", fix)
        case several:
            cause = f"Several models are deployed: {', '.join(item.model for item in several)}."
            raise ThunderloomError.of("input", cause, "Name one: thunderloom apply MODEL.")


def _offered(running: Deployment, is_outdated: bool) -> Plan:
    if running.offer is None and is_outdated:
        return running.plan
    if running.offer is None:
        cause = f"No other plan is on offer for {running.name}."
        raise ThunderloomError.of("input", cause, "Give one with --plan, or --plan auto.")
    return running.offer.plan

"""`thunderloom profile`."""

import asyncio
import json
import signal
from contextlib import aclosing, suppress
from pathlib import Path
from typing import Any

from rich.table import Column, Table
from rich.text import Text

from thunderloom.cli.output import note, notes, out, printable
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.profile import (
    COMPONENT_TITLES,
    PHASE_TITLES,
    Component,
    Profile,
    ProfileRequest,
    ProfileUpdate,
    StepBreakdown,
    format_ms,
    format_share,
    format_speed,
)
from thunderloom.launch.connect import connect
from thunderloom.protocol.client import Client
from thunderloom.protocol.home import Home


def absolute_if_local(model: str) -> str:
    """Make a local path absolute, since the agent has a different working directory."""
    with suppress(OSError, ValueError, RuntimeError):  # too long or odd for a path
        if model.strip() and (path := Path(model.strip()).expanduser()).exists():
            return str(path.absolute())
    return model


async def show_profiles(request: ProfileRequest, local_nodes: int, as_json: bool) -> None:
    """Print the profiles that succeeded, and then raise for those that failed."""
    if task := asyncio.current_task():
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    async with connect(Home.default(), local_nodes) as connection:
        outcomes = await _gather(connection.client, request)
    done = [(news, news.profile) for news in outcomes if news.profile]
    if as_json and done:
        nodes = [_as_json(news, profile) for news, profile in done]
        print(json.dumps({"model": request.model, "nodes": nodes}, indent=2))
    elif done:
        for news, profile in done:
            _print(news.node, profile)
        note("Speeds are projected for the whole model on one node, as if it fitted.")
    if cached := [news.node for news in outcomes if news.cached]:
        note(f"From the cache: {', '.join(cached)}. --again repeats the measurement.")
    if problems := [news.problem for news in outcomes if news.problem]:
        raise ThunderloomError(*problems)


async def _gather(client: Client, request: ProfileRequest) -> list[ProfileUpdate]:
    """Each node's final update, in the cluster's order."""
    latest: dict[str, ProfileUpdate] = {}
    async with aclosing(client.profile(request)) as stream:
        with notes.status("Reading the model's shape") as spinner:
            async for news in stream:
                latest[news.node] = news
                doing = (f"{n.node}: {n.doing}" for n in latest.values() if not n.is_last)
                spinner.update(Text(printable("; ".join(doing))))
    return [latest[node.name] for node in (await client.status()).nodes if node.name in latest]


def _print(node: str, profile: Profile) -> None:
    timings = profile.timings
    steps = [timings.of(phase) for phase in PHASE_TITLES]
    titles = ("Decode, 1 token", "Share", f"Prefill, {timings.prefill.tokens} tokens", "Share")
    table = Table("Component", *(Column(title, justify="right") for title in titles), box=None)
    for component in timings.decode.shares:
        cells = (cell for step in steps for cell in _cells(step, component))
        table.add_row(COMPONENT_TITLES[component], *cells)
    totals = (cell for step in steps for cell in (format_ms(step.total_ms), ""))
    speeds = (cell for step in steps for cell in (format_speed(step.tokens_per_second), ""))
    table.add_row("Step", *totals, style="bold")
    table.add_row("Projected tokens/s", *speeds, style="bold")
    out.print(printable(f"{node}: {timings.conditions}"), style="bold")
    out.print(table)
    out.print(printable(f"{timings.caveat}\n") if timings.caveat else "")


def _cells(step: StepBreakdown, component: Component) -> tuple[str, str]:
    if component not in step.component_ms:
        return "", ""
    return format_ms(step.component_ms[component]), format_share(step.shares[component])


def _as_json(news: ProfileUpdate, profile: Profile) -> dict[str, Any]:
    timings = profile.timings
    return {
        "node": news.node,
        "cached": news.cached,
        "measured_s": profile.measured_s,
        **timings.model_dump(include={"device", "dtype", "context_tokens", "scaled"}),
        **{phase: _step_as_json(timings.of(phase)) for phase in PHASE_TITLES},
        "speed": profile.speed.model_dump(),
    }


def _step_as_json(step: StepBreakdown) -> dict[str, Any]:
    return {
        "tokens": step.tokens,
        "total_ms": step.total_ms,
        "tokens_per_second": step.tokens_per_second,
        "components": {
            component: {"ms": step.component_ms[component], "share": share}
            for component, share in step.shares.items()
        },
    }

"""Commands that run, pair, inspect and diagnose the cluster's Macs."""

import asyncio
import os
from pathlib import Path
from typing import Annotated

import typer

from thunderloom.cli.commands.options import (
    Json,
)
from thunderloom.cli.output import FAULT
from thunderloom.domain.activity import MAX_EVENTS
from thunderloom.domain.node import DevicePin, Role
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.units import parse_bytes
from thunderloom.protocol.home import HOST_VARIABLE, Home
from thunderloom.protocol.imports import uncollected_imports

app = typer.Typer()

_AnyMac = Annotated[
    str | None, typer.Argument(help="The name of any Mac in the cluster. By default, this Mac.")
]


@app.command()
def agent(
    name: Annotated[
        str | None,
        typer.Option(help="The node's name in plans. The characters : , ; + * become spaces."),
    ] = None,
    host: Annotated[
        str | None,
        typer.Option(
            envvar=HOST_VARIABLE,
            help="Listen and advertise only on this IPv4 address.",
            show_default="every address",
        ),
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=65535,
            help="The port to listen on. 0 takes any free port.",
            show_default="52730, or any if that is taken",
        ),
    ] = None,
    memory_limit: Annotated[
        str | None,
        typer.Option(help="The most memory that models may use, such as 8GB. Units are binary."),
    ] = None,
    device: Annotated[
        DevicePin | None, typer.Option(help="The compute device that this node must use.")
    ] = None,
    role: Annotated[
        Role | None,
        typer.Option(
            help="How plans use the Mac: whenever that helps (dedicated), only if the model does"
            " not fit without it (if-needed), or never. A laptop defaults to if-needed."
        ),
    ] = None,
    background: Annotated[
        bool,
        typer.Option(
            "--background",
            help="Start the agent in the background, where it outlives the terminal.",
        ),
    ] = False,
    stop: Annotated[
        bool, typer.Option("--stop", help="Stop the running agent, and wait until it has exited.")
    ] = False,
    tethered: Annotated[bool, typer.Option("--tethered", hidden=True)] = False,
) -> None:
    """Run this Mac as a node, without a window, and print its pairing code.

    The name, memory limit, device and role are remembered for later starts.
    """
    with uncollected_imports():
        from thunderloom.cli.agent import run_agent, start_in_background, stop_agent
        from thunderloom.daemon.listeners import AgentOptions

    limit = None if memory_limit is None else parse_bytes(memory_limit)
    options = AgentOptions(name, None if host == "0.0.0.0" else host, port, device, limit, role)
    if background and stop:
        cause = "--background and --stop are opposites."
        raise ThunderloomError.of("input", cause, "Give one of them.")
    if stop:
        asyncio.run(stop_agent(Home.default()))
    elif background:
        asyncio.run(start_in_background(Home.default(), options))
    else:
        run_agent(Home.default(), options, tethered)


@app.command()
def pair(
    address: Annotated[
        str, typer.Argument(help="The other Mac's host or host:port. The default port is 52730.")
    ],
    code: Annotated[
        list[str], typer.Argument(help="The six-digit pairing code that the other Mac shows.")
    ],
) -> None:
    """Add a Mac to the cluster."""
    from thunderloom.cli import cluster

    asyncio.run(cluster.pair(address, "".join(code)))


@app.command()
def unpair(
    name: Annotated[
        str,
        typer.Argument(help="The Mac to remove. This Mac's own name makes it leave the cluster."),
    ],
) -> None:
    """Remove a Mac from the cluster."""
    from thunderloom.cli import cluster

    asyncio.run(cluster.unpair(name))


@app.command()
def role(
    name: Annotated[str, typer.Argument(help="The name of any Mac in the cluster.")],
    role: Annotated[
        Role,
        typer.Argument(
            help="How plans use the Mac: whenever that helps (dedicated), only if the model does"
            " not fit without it (if-needed), or never."
        ),
    ],
) -> None:
    """Set how plans use a Mac: dedicated, if-needed or never."""
    from thunderloom.cli import cluster

    asyncio.run(cluster.set_role(name, role))


@app.command()
def trust(
    network: Annotated[
        str | None,
        typer.Argument(help="Such as 10.0.0.0/24, or off. Without it, the choices are listed."),
    ] = None,
) -> None:
    """Send tensors unencrypted on one network, for speed.

    Anyone on that network could then read or change prompts and replies.
    """
    from thunderloom.cli import cluster

    asyncio.run(cluster.trust(network))


@app.command()
def free(
    name: _AnyMac = None,
    force: Annotated[
        bool,
        typer.Option(
            "--force",
            help="Free the Mac even if a model does not fit on the others. That model then waits.",
        ),
    ] = False,
) -> None:
    """Move every model off a Mac without dropping replies.

    The Mac stays unused, across restarts, until `thunderloom share`.
    """
    from thunderloom.cli.deployments import changes

    asyncio.run(changes.free(name, force))


@app.command()
def share(name: _AnyMac = None) -> None:
    """Let models use a Mac again after `thunderloom free`."""
    from thunderloom.cli.deployments import changes

    asyncio.run(changes.share(name))


@app.command()
def code() -> None:
    """Show a new pairing code, with which another Mac can pair with this one.

    On a Mac that is already paired, the code lasts ten minutes.
    """
    from thunderloom.cli import cluster

    asyncio.run(cluster.show_code())


@app.command()
def status(
    measure: Annotated[
        bool,
        typer.Option(
            "--measure",
            help="First measure every network path again, and MLX's all-reduce over it.",
        ),
    ] = False,
    as_json: Json = False,
) -> None:
    """Show the nodes, links and deployments, with any warnings and offered plans."""
    from thunderloom.cli.status import show_status

    asyncio.run(show_status(as_json, measure))


@app.command()
def activity(
    last: Annotated[
        int,
        typer.Option(min=1, max=MAX_EVENTS, help="How many recent events to show, oldest first."),
    ] = 50,
    problems: Annotated[
        bool, typer.Option("--problems", help="Show only warnings and errors.")
    ] = False,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep printing new events until Ctrl-C.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Show recent events from every Mac, with causes and fixes."""
    from thunderloom.cli.activity import show_activity

    asyncio.run(show_activity(last, problems, follow, as_json))


@app.command()
def diagnostics(
    path: Annotated[
        Path, typer.Argument(help="A new file, or a folder to create one in.")
    ] = Path(),
) -> None:
    """Save every Mac's status, events and logs as a zip, and print its path.

    The zip holds no prompts, replies or keys.
    """
    from thunderloom.cli.activity import export_diagnostics

    asyncio.run(export_diagnostics(path))


@app.command()
def doctor(
    fix: Annotated[
        bool,
        typer.Option(
            "--fix",
            help="Offer each system change that this Mac needs, and ask before making it. Needs "
            "a running agent.",
        ),
    ] = False,
    undo: Annotated[
        bool,
        typer.Option(
            "--undo", help="Offer to undo the changes that --fix made. Needs a running agent."
        ),
    ] = False,
    self_test: Annotated[
        bool,
        typer.Option(
            "--self-test",
            help="Also run generated models, here and with a paired Mac, and write a report.",
        ),
    ] = False,
    report: Annotated[
        Path | None,
        typer.Option(
            help="The file for the report of --self-test.", show_default="in the state folder"
        ),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print a line of JSON for each check.")
    ] = False,
) -> None:
    """Check this machine and the paired Macs, and say how to fix what is wrong.

    It checks MLX, the device, the state folder, Qt, the network, Bonjour, Thunderbolt, and on a
    Mac the Local Network permission and the firewall.

    The exit code is 1 if a check fails.
    """
    from thunderloom.cli.checkup import setup
    from thunderloom.cli.checkup.doctor import run_checks, show_checks
    from thunderloom.cli.checkup.self_test import run_self_test

    home, host = Home.default(), os.environ.get(HOST_VARIABLE) or None
    if fix and undo:
        raise ThunderloomError.of("input", "--fix and --undo are opposites.", "Give one of them.")
    if (fix or undo) and (self_test or as_json):
        cause = "--fix and --undo are interactive, and cannot be combined with other options."
        raise ThunderloomError.of("input", cause, "Run them by themselves.")
    if report and not self_test:
        raise ThunderloomError.of(
            "input", "Only the self-test writes a report.", "Add --self-test."
        )
    if fix or undo:
        asyncio.run((setup.fix if fix else setup.undo)(home))
        return
    checks = run_self_test(home, host, report) if self_test else run_checks(home, host)
    if not asyncio.run(show_checks(checks, as_json=as_json)):
        raise typer.Exit(FAULT)

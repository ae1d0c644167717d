"""The subcommands of `thunderloom models`."""

import asyncio
from typing import Annotated

import typer

from thunderloom.cli.commands.options import Json, Model
from thunderloom.cli.output import USER_ERROR
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.planner_inputs.plan_files import read_plan

app = typer.Typer(
    name="models", help="Find, download and delete models. With no subcommand, list them."
)

_Cluster = Annotated[
    str | None,
    typer.Option(
        help="Estimate the fit on a simulated cluster: a cluster file, or a preset such as "
        "eight-studios."
    ),
]
_Node = Annotated[str | None, typer.Option(help="Act only on the Mac with this name.")]
_AnyModel = Annotated[str | None, typer.Argument(help="Act only on this model's downloads.")]
_Wait = Annotated[
    bool, typer.Option(help="Show progress until the download ends, or return at once.")
]
_Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]


@app.callback(invoke_without_command=True)
def list_by_default(context: typer.Context, as_json: Json = False) -> None:
    if context.invoked_subcommand is None:
        list_models(as_json)
    elif as_json:
        raise typer.BadParameter(f"Put options after `{context.invoked_subcommand}`.")


@app.command("list")
def list_models(as_json: Json = False) -> None:
    """Show the models on every online Mac, and the downloads in progress.

    It covers each Mac's model store, Hugging Face cache and LM Studio folder.
    """
    from thunderloom.cli.models import stored

    asyncio.run(stored.show_models(as_json))


@app.command()
def catalogue(
    words: Annotated[
        list[str] | None, typer.Argument(help="List only models that match these words.")
    ] = None,
    cluster: _Cluster = None,
    as_json: Json = False,
) -> None:
    """List recommended models, with their size, fit and estimated speed. Needs no network."""
    from thunderloom.cli.models import browse

    browse.show_catalogue(" ".join(words or ()), cluster, as_json)


@app.command()
def search(
    words: Annotated[
        list[str],
        typer.Argument(help="Words to search for, or one Hugging Face id, URL or folder."),
    ],
    limit: Annotated[int, typer.Option(min=1, max=100, help="How many repositories to show.")] = 10,
    cluster: _Cluster = None,
    as_json: Json = False,
) -> None:
    """Search Hugging Face for MLX models, and show their size, fit and estimated speed."""
    from thunderloom.cli.models import browse

    asyncio.run(browse.show_search(" ".join(words), limit, cluster, as_json))


@app.command()
def check(model: Model, as_json: Json = False) -> None:
    """Say whether a model loads and what it can do, without fetching or reading its weights.

    The exit code is 2 if it cannot be loaded.
    """
    from thunderloom.cli.models.check import show_check

    if not show_check(model, as_json):
        raise typer.Exit(USER_ERROR)


@app.command()
def download(
    model: Model,
    node: Annotated[
        list[str] | None,
        typer.Option(help="Download the whole model to the named Mac. Repeatable."),
    ] = None,
    plan: Annotated[
        str | None,
        typer.Option(
            help="Download to each Mac only the files that it needs for this plan or plan file."
        ),
    ] = None,
    wait: _Wait = True,
) -> None:
    """Download a model without deploying it.

    By default the whole model goes to the Mac with the most free disk space.
    """
    from thunderloom.cli.models import downloads

    if node and plan:
        raise ThunderloomError.of("input", "--node and --plan conflict.", "Give one of them.")
    asyncio.run(downloads.download(model, node or (), read_plan(plan) if plan else None, wait))


@app.command()
def update(model: Model, wait: _Wait = True) -> None:
    """Download a model's latest revision from Hugging Face, if it is newer.

    The old revision is kept. A running deployment changes over with `thunderloom apply`.
    """
    from thunderloom.cli.models import downloads

    asyncio.run(downloads.update(model, wait))


@app.command()
def pause(model: _AnyModel = None, node: _Node = None) -> None:
    """Pause downloads."""
    from thunderloom.cli.models import downloads

    asyncio.run(downloads.control_downloads("pause", model, node))


@app.command()
def resume(model: _AnyModel = None, node: _Node = None) -> None:
    """Resume downloads that are paused or have failed."""
    from thunderloom.cli.models import downloads

    asyncio.run(downloads.control_downloads("resume", model, node))


@app.command()
def cancel(model: _AnyModel = None, node: _Node = None) -> None:
    """Cancel downloads. Finished files are kept."""
    from thunderloom.cli.models import downloads

    asyncio.run(downloads.control_downloads("cancel", model, node))


@app.command()
def delete(model: Model, node: _Node = None, yes: _Yes = False) -> None:
    """Delete a model from every Mac's model store.

    The Hugging Face cache and other folders are never changed.
    """
    from thunderloom.cli.models import stored

    asyncio.run(stored.delete(model, node, yes))


@app.command()
def prune(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the files.")] = False,
    yes: _Yes = False,
) -> None:
    """Delete spare copies and old revisions from the model stores.

    A running model keeps two copies of each file, and any other model keeps one.
    """
    from thunderloom.cli.models import stored

    asyncio.run(stored.prune(dry_run, yes))


@app.command()
def token(
    forget: Annotated[bool, typer.Option("--forget", help="Remove the saved token.")] = False,
) -> None:
    """Save a Hugging Face token for gated models, read from the keyboard or a pipe."""
    from thunderloom.cli.models import stored

    asyncio.run(stored.set_token(None if forget else stored.read_token()))


@app.command()
def store(
    folder: Annotated[
        str | None, typer.Argument(help="Move the model store to this folder.")
    ] = None,
    reset: Annotated[
        bool, typer.Option("--reset", help="Move the model store back to its default folder.")
    ] = False,
    keep_whole: Annotated[
        bool | None,
        typer.Option(
            help="Whether a Mac may keep second copies of a deployed model's files, beyond those"
            " that it needs."
        ),
    ] = None,
    node: Annotated[
        str | None,
        typer.Option(
            help="The Mac to change. By default a move applies to this Mac, and --keep-whole to "
            "every Mac."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Show each Mac's disk use, move its model store, or set what it keeps."""
    from thunderloom.cli.models import stored

    if folder and reset:
        raise ThunderloomError.of("input", "A folder and --reset conflict.", "Give one of them.")
    asyncio.run(stored.configure_store(folder, reset, keep_whole, node, as_json))

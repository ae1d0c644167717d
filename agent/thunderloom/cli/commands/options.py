"""Arguments and flags that several commands take."""

from typing import Annotated

import typer

from thunderloom.domain.deployment import ImprovementPolicy
from thunderloom.domain.node import MAX_LOCAL_NODES, DevicePin
from thunderloom.domain.speed import Goal

LocalNodes = Annotated[
    int,
    typer.Option(
        min=0,
        max=MAX_LOCAL_NODES,
        help="Start this many nodes on this machine, named node1, node2 and so on. They exit"
        " with the command.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Model = Annotated[
    str,
    typer.Argument(
        help="A folder, a catalogue name such as smollm2-135m, or a Hugging Face id or URL."
    ),
]
PlanText = Annotated[
    str,
    typer.Option(
        help="Which node runs which layers: a plan such as node1:0-9,node2:10-29, a plan "
        "file, or auto."
    ),
]
PlanGoal = Annotated[
    Goal | None,
    typer.Option(
        show_default="reply",
        help="What the automatic plan maximises: one request's decode speed (reply), total "
        "throughput, or context length.",
    ),
]
Context = Annotated[
    int | None,
    typer.Option(
        help="The longest conversation, in tokens.",
        show_default="8192, or the model's limit if lower",
    ),
]
Concurrency = Annotated[
    int | None,
    typer.Option(
        help="Each replica's KV cache budget, in full-length contexts. More requests fit if "
        "they are shorter.",
        show_default="1",
    ),
]
AllowSlow = Annotated[
    bool,
    typer.Option("--allow-slow", help="Let a large model fall back to the CPU without asking."),
]
OnImprovement = Annotated[
    ImprovementPolicy | None,
    typer.Option(
        show_default="offer",
        help="When a Mac returns or a faster link appears: offer the better plan, or use it "
        "without asking.",
    ),
]
Device = Annotated[DevicePin, typer.Option(help="The compute device that every node must use.")]

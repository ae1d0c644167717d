"""`models check`."""

import asyncio
from pathlib import Path

from thunderloom.cli.output import out, printable, show_table
from thunderloom.domain.model import ModelSource
from thunderloom.domain.model_check import FEATURES, ModelCheck
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.check import check_folder, refused
from thunderloom.models.pasted_paths import existing_path
from thunderloom.models.references import resolve_reference
from thunderloom.protocol.home import Home


def show_check(model: str, as_json: bool) -> bool:
    """Return whether the model loads."""
    check = _check(model)
    if as_json:
        print(check.model_dump_json(indent=2))
        return check.loads
    out.print(printable(f"{check.model} {'loads' if check.loads else 'cannot be loaded'}.\n"))
    for problem in check.problems:
        out.print(printable(f"{problem}\n"))
    if check.embedding:
        out.print("It is an embedding model, for /v1/embeddings and /api/embed.")
        return check.loads
    rows = (
        (feature.title, *(("yes", feature.present) if check.has(name) else ("no", feature.absent)))
        for name, feature in FEATURES.items()
        if check.loads or check.has(name)
    )
    show_table(("Feature", "Has it", "Details"), rows)
    return check.loads


def _check(model: str) -> ModelCheck:
    """A folder on this Mac needs no agent, which takes longer to start than the check does."""
    if existing_path(model):
        try:
            model = resolve_reference(model)
        except ThunderloomError as error:
            return refused(model, error)
        if ModelSource(ref=model).is_folder and (check := check_folder(Path(model))):
            return check
    return asyncio.run(_ask_agent(model))


async def _ask_agent(model: str) -> ModelCheck:
    from thunderloom.launch.connect import connect  # slow to import

    async with connect(Home.default()) as connection:
        return await connection.client.check_model(model)

"""The menus that choose a model: deployed, stored, or from the catalogue, the Hub or a folder."""

from collections.abc import Callable, Sequence
from functools import partial
from math import isclose

from PySide6.QtWidgets import QMenu, QWidget

from thunderloom.domain.model import ModelSpec
from thunderloom.domain.model_copies import ModelCopies
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.domain.units import format_bytes
from thunderloom.models.catalogue import catalogue, likely_to_fit, model_title
from thunderloom_app.views.controls.dialogs import ask_folder, ask_text
from thunderloom_app.views.controls.label import plain_tooltip
from thunderloom_app.views.controls.menu_items import add_heading, add_item

_VOCABULARY_PADDING = 0.03


def populate_model_menu(
    menu: QMenu,
    parent: QWidget,
    status: Status,
    current: str | None,
    choose: Callable[[str], None],
    stored: Sequence[ModelCopies] = (),
) -> None:
    listed: set[str] = set()

    def add_group(heading: str, details: dict[str, str]) -> None:
        if refs := [ref for ref in details if ref not in listed]:
            add_heading(menu, heading)
        for ref in refs:
            text = f"{model_title(ref)}  {details[ref]}".strip()
            add_item(menu, text, partial(choose, ref), checked=ref == current).setToolTip(
                plain_tooltip(ref)
            )
        listed.update(refs)

    free_bytes = sum(node.free_bytes() for node in status.nodes if node.online)
    fitting = (entry for entry in catalogue() if likely_to_fit(entry.about_bytes, free_bytes))
    add_group("Deployed", {deployment.model: "" for deployment in status.deployments})
    add_group("On your Macs", {each.ref: f"({format_bytes(each.total_bytes)})" for each in stored})
    add_group("Likely to fit", {e.ref: f"(about {format_bytes(e.about_bytes)})" for e in fitting})
    add_other_sources(menu, parent, choose)


def populate_draft_model_menu(
    menu: QMenu,
    parent: QWidget,
    spec: ModelSpec,
    current: str | None,
    choose: Callable[[str], None],
) -> None:
    """List catalogue models with about the same vocabulary size and under half the weights."""
    for entry in catalogue():
        has_same_vocabulary = isclose(
            entry.config["vocab_size"], spec.vocab_size, rel_tol=_VOCABULARY_PADDING
        )
        if has_same_vocabulary and 2 * entry.about_bytes < spec.weight_bytes:
            title = model_title(entry.ref)
            add_item(menu, title, partial(choose, entry.ref), checked=entry.ref == current)
    add_other_sources(menu, parent, choose)


def add_other_sources(menu: QMenu, parent: QWidget, choose: Callable[[str], None]) -> None:
    menu.addSeparator()
    add_item(menu, "From Hugging Face…", lambda: _ask_for_id(parent, choose))
    add_item(menu, "Choose Folder…", lambda: ask_folder(parent, "Choose a Model's Folder", choose))


def _ask_for_id(parent: QWidget, choose: Callable[[str], None]) -> None:
    def use(text: str) -> None:
        if not text:
            raise ThunderloomError.of(
                "input", "No model is named.", "Type its id or paste its URL."
            )
        choose(text)

    detail = (
        "Type an id such as mlx-community/Qwen3-8B-4bit, or paste the model's URL. "
        "No weights are downloaded until you apply a plan."
    )
    ask_text(parent, "Model from Hugging Face", detail, "Choose", use)

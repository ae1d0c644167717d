"""The Models screen's dialogs: the Hugging Face token, cancelling, pruning and deleting."""

from collections.abc import Callable, Sequence
from functools import partial

from PySide6.QtWidgets import QLineEdit, QMenu, QWidget

from thunderloom.domain.inventory import Transfer, UnusedFiles
from thunderloom.domain.model_copies import ModelCopies, freed_by
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.domain.units import format_bytes
from thunderloom.models.catalogue import model_title
from thunderloom_app.state.formatting import counted
from thunderloom_app.state.models.store import ModelStoreState
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.dialogs import Sheet, ask
from thunderloom_app.views.controls.label import ElidedLabel, Label
from thunderloom_app.views.controls.layouts import STRETCH, column, row
from thunderloom_app.views.controls.menu_items import add_item
from thunderloom_app.views.controls.text_field import TextField

_ABOUT_TOKENS = (
    "Accept the model's terms on huggingface.co, then make a read token at "
    "huggingface.co/settings/tokens. It stays on this Mac, which downloads for the others."
)
_ABOUT_PRUNING = (
    "A running model keeps two copies of each file, and any other model keeps one. "
    "Your own folders never change."
)
_MAX_PRUNE_ROWS = 10


def ask_for_token(
    parent: QWidget,
    model_store: ModelStoreState,
    problem: Problem | None = None,
    then: Callable[[], object] | None = None,
) -> None:
    field = TextField("Token", "hf_…")
    field.setEchoMode(QLineEdit.EchoMode.Password)

    def save() -> None:
        if not (token := field.text().strip()):
            raise ThunderloomError.of("input", "No token is given.", "Paste it into the field.")
        model_store.set_token(token, then)

    detail = f"{problem.cause}\n\n{_ABOUT_TOKENS}" if problem else _ABOUT_TOKENS
    Sheet(parent, "Hugging Face Token", detail, column(field), [("Save", save)]).open()
    field.setFocus()


def ask_to_cancel(
    parent: QWidget, model_store: ModelStoreState, transfers: Sequence[Transfer]
) -> None:
    detail = "Finished files are kept, and unfinished ones are removed. Pausing keeps both."
    action = "Cancel Download", partial(model_store.control_transfers, transfers, "cancel")
    title = f"Cancel {counted(len(transfers), 'download')}?"
    Sheet(parent, title, detail, actions=[action], close_caption="Keep").open()


def ask_to_prune(
    parent: QWidget, model_store: ModelStoreState, unused: Sequence[UnusedFiles]
) -> None:
    if not unused:
        Sheet(parent, "Nothing is unused", _ABOUT_PRUNING, close_caption="OK").open()
        return
    largest = sorted(unused, key=lambda each: -each.size_bytes)
    lines = [
        (f"{model_title(each.source.ref)} on {each.node}", f"{each.reason}, {freed_by([each])}")
        for each in largest[:_MAX_PRUNE_ROWS]
    ]
    if others := largest[_MAX_PRUNE_ROWS:]:
        lines.append((f"{len(others)} more", freed_by(others)))
    rows = []
    for what, size in lines:
        name = ElidedLabel(what)
        rows.append(row(name, Label(size, "small", "muted"), grow=name))
    action = "Prune", partial(model_store.prune, unused)
    Sheet(
        parent, f"Free {freed_by(unused)}?", _ABOUT_PRUNING, column(*rows, gap=4), [action]
    ).open()


def ask_to_delete(parent: QWidget, model_store: ModelStoreState, holding: ModelCopies) -> None:
    title = f"Delete {model_title(holding.ref)}?"
    detail = "Only the files in Thunderloom's store are removed. Your own folders never change."
    sizes: dict[str | None, int] = {None: sum(copy.model.held_bytes for copy in holding.deletable)}
    for copy in holding.deletable:
        sizes[copy.node] = sizes.get(copy.node, 0) + copy.model.held_bytes
    captions = {mac: f"{mac or 'Every Mac'} ({format_bytes(size)})" for mac, size in sizes.items()}
    if len(sizes) == 2:
        mac = holding.deletable[0].node
        delete = partial(model_store.delete, holding.ref, mac)
        ask(parent, title, f"From {captions[mac]}. {detail}", ("Delete", delete))
        return
    chosen: str | None = None

    def choose(mac: str | None) -> None:
        nonlocal chosen
        chosen = mac
        picker.set_caption(captions[mac])

    def populate(menu: QMenu) -> None:
        for mac, caption in captions.items():
            add_item(menu, caption, partial(choose, mac), checked=mac == chosen)

    picker = Button(captions[None], name="Delete from").with_menu(populate)
    action = "Delete", lambda: model_store.delete(holding.ref, chosen)
    Sheet(parent, title, detail, row(Label("From"), picker, STRETCH), [action]).open()

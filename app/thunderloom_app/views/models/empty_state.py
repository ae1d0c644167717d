"""The placeholder that the Models screen shows when a tab has nothing to list."""

from collections.abc import Callable
from functools import partial

from thunderloom.domain.problem import Problem
from thunderloom_app.state.agent import AgentState
from thunderloom_app.state.models.search import ModelSearch
from thunderloom_app.state.models.store import ModelStoreState
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.empty_state import EmptyState


class ModelsEmptyState(EmptyState):
    def __init__(
        self, agent: AgentState, model_store: ModelStoreState, search: ModelSearch
    ) -> None:
        self._button = Button("Try Again", lambda: self._on_click and self._on_click())
        super().__init__("model", self._button)
        self._agent = agent
        self._model_store = model_store
        self._search = search
        self._on_click: Callable[[], object] | None = None

    def show_no_matches(self, query: str, search: Callable[[], object]) -> None:
        detail = "Press Return to look it up on Hugging Face, or on this Mac if it is a folder."
        self._show(f"Nothing here matches “{query[:60]}”", detail, "Look It Up", search)

    def show_none_fits(self, show_all: Callable[[], object]) -> None:
        self._show("Nothing here fits your Macs", "Only what fits is shown.", "Show All", show_all)

    def show_search_state(self) -> None:
        search = self._search
        if search.problems:
            self._show_problem(search.problems[0], partial(search.start, search.query))
        elif search.listings is None:
            self._show("Searching…", "", "Cancel", search.cancel)
        elif search.query:
            self._show(f"No MLX model matches “{search.query[:60]}”", "Try fewer words.")
        else:
            detail = "Type a name and press Return. An id, a URL or a dropped folder works too."
            self._show("Search Hugging Face", detail)

    def show_store_state(self) -> None:
        model_store = self._model_store
        if self._agent.phase == "lost":
            self._show("Not connected", "Your models appear here once the agent runs.")
        elif model_store.problems:
            self._show_problem(model_store.problems[0], model_store.watch)
        elif model_store.inventory is None:
            self._show("Looking at your Macs' disks…", "")
        else:
            detail = "Downloads show here, and so do Hugging Face's cache and LM Studio's models."
            self._show("No models on your Macs yet", detail)

    def _show_problem(self, problem: Problem, retry: Callable[[], object]) -> None:
        self._show(problem.cause, problem.fix, "Try Again", retry)

    def _show(
        self,
        title: str,
        detail: str,
        caption: str = "Try Again",
        on_click: Callable[[], object] | None = None,
    ) -> None:
        self.set_message(title, detail)
        self._on_click = on_click
        self._button.set_caption(caption)
        self._button.setVisible(on_click is not None)

"""The placeholder that the Models screen shows when a tab has nothing to list."""

from collections.abc import Callable
from functools import partial

from thunderloom.domain.problem import Problem
from thunderloom_app.state.agent import Agent
from thunderloom_app.state.library import Library
from thunderloom_app.state.model_search import ModelSearch
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.empty_state import EmptyState


class Absence(EmptyState):
    def __init__(self, agent: Agent, library: Library, search: ModelSearch) -> None:
        self._button = Button("Try Again", lambda: self._act and self._act())
        super().__init__("model", self._button)
        self._agent = agent
        self._library = library
        self._search = search
        self._act: Callable[[], object] | None = None

    def of_matches(self, query: str, search: Callable[[], object]) -> None:
        detail = "Press Return to look it up on Hugging Face, or on this Mac if it is a folder."
        self._offer(f"Nothing here matches “{query[:60]}”", detail, "Look It Up", search)

    def of_results(self) -> None:
        search = self._search
        if search.problems:
            self._fail(search.problems[0], partial(search.start, search.query))
        elif search.listings is None:
            self._offer("Searching…", "", "Cancel", search.cancel)
        elif search.query:
            self._offer(f"No MLX model matches “{search.query[:60]}”", "Try fewer words.")
        else:
            detail = "Type a name and press Return. An id, a URL or a dropped folder works too."
            self._offer("Search Hugging Face", detail)

    def of_stored_models(self) -> None:
        library = self._library
        if self._agent.phase == "lost":
            self._offer("Not connected", "Your models appear here once the agent runs.")
        elif library.problems:
            self._fail(library.problems[0], library.watch)
        elif library.inventory is None:
            self._offer("Looking at your Macs' disks…", "")
        else:
            detail = "Downloads show here, and so do Hugging Face's cache and LM Studio's models."
            self._offer("No models on your Macs yet", detail)

    def _fail(self, problem: Problem, retry: Callable[[], object]) -> None:
        self._offer(problem.cause, problem.fix, "Try Again", retry)

    def _offer(
        self,
        title: str,
        detail: str,
        caption: str = "Try Again",
        act: Callable[[], object] | None = None,
    ) -> None:
        self.say(title, detail)
        self._act = act
        self._button.set_caption(caption)
        self._button.setVisible(act is not None)

"""The searchable list of saved chats, and the chats that are in memory and saved as they change."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from PySide6.QtCore import QObject, Signal

from thunderloom_app.state.background import BackgroundJob, BackgroundRunner, Problems
from thunderloom_app.state.chat.chat import Chat
from thunderloom_app.state.chat.store import ChatEntry, ChatStore
from thunderloom_app.state.throttle import Throttle

_AUTOSAVE_MS = 500  # a killed window loses at most this much typing


@dataclass
class _Loaded:
    chat: Chat
    saved: Chat | None  # what the store has; only the disk thread sets it
    submitted: Chat | None = None  # the latest that the disk thread was given


class ChatHistory(QObject):
    """A chat stays in memory while it is open, has a pending reply, or has yet to be saved."""

    changed = Signal()  # the entries, or the problems
    chat_deleted = Signal(str)
    chat_changed = Signal(str)

    def __init__(self, background: BackgroundRunner, store: ChatStore) -> None:
        super().__init__()
        self.store = store
        self.query = ""
        self.entries: list[ChatEntry] | None = None  # None until first read
        self.open_id = ""
        self._read_problems: Problems = ()
        self._write_problems: Problems = ()
        self._background = background
        self._loaded: dict[str, _Loaded] = {}
        self._reads = 0  # while one is under way, its result may be older than what is in memory
        self._deleted: set[str] = set()
        self._search_job = BackgroundJob()
        self._autosave = Throttle(self, _AUTOSAVE_MS, self.save)

    @property
    def problems(self) -> Problems:
        return self._write_problems or self._read_problems

    @property
    def loaded(self) -> list[Chat]:
        return [each.chat for each in self._loaded.values()]

    def get(self, chat_id: str) -> Chat | None:
        return self._loaded[chat_id].chat if chat_id in self._loaded else None

    def search(self, query: str) -> None:
        self.query = query
        self._search_job.cancel()
        self._search_job = self._background.on_disk(
            lambda: self.store.search(query) if query == self.query else [],
            self._show,
            self._fail_read,
        )

    def put(self, chat: Chat, *, save_now: bool = True) -> None:
        """Without `save_now` it is saved within half a second, and no signal is sent."""
        self._deleted.discard(chat.id)
        self._loaded.setdefault(chat.id, _Loaded(chat, None)).chat = chat
        if save_now:
            self.save()
            self.chat_changed.emit(chat.id)
        else:
            self._autosave.request()

    def use(self, chat_id: str, done: Callable[[Chat], object]) -> None:
        """Call `done` with the chat, unless it does not exist."""
        self.find(chat_id, lambda found: done(found[0]) if found else self.search(self.query))

    def find(self, chat_id: str, done: Callable[[list[Chat]], object]) -> None:
        """Call `done` with a list of the chat or of none, and at once if it is in memory."""
        if chat := self.get(chat_id):
            done([chat])
        else:
            self.read(lambda store: filter(None, [store.load(chat_id)]), done)

    def read(
        self, load: Callable[[ChatStore], Iterable[Chat]], done: Callable[[list[Chat]], object]
    ) -> None:
        """Bring chats into memory. Those that are there already are newer, and are kept."""

        def loaded(chats: list[Chat]) -> None:
            live = [chat for chat in chats if chat.id not in self._deleted]
            done([self._loaded.setdefault(c.id, _Loaded(c, c, c)).chat for c in live])
            self._reads -= 1
            self._release()

        def failed(problems: Problems) -> None:
            self._reads -= 1
            self._fail_read(problems)

        self._reads += 1
        self._background.on_disk(lambda: list(load(self.store)), loaded, failed)

    def delete(self, chat_id: str) -> None:
        self._loaded.pop(chat_id, None)
        self._deleted.add(chat_id)
        self.chat_deleted.emit(chat_id)
        self._background.on_disk(
            lambda: self.store.delete(chat_id), lambda _: self.search(self.query), self._fail_write
        )

    def save(self) -> None:
        self._autosave.stop()
        for each in self._loaded.values():
            if each.chat is not each.submitted:
                each.submitted = each.chat
                write = partial(self._write, each, each.chat)
                self._background.on_disk(write, self._on_saved, partial(self._on_unsaved, each))
        self._release()

    def _write(self, loaded: _Loaded, chat: Chat) -> bool:
        """Return whether the chat's entry in the list has changed."""
        before = loaded.saved
        self.store.save(chat, before)
        loaded.saved = chat
        return before is None or _listing(before) != _listing(chat)

    def _on_saved(self, is_listed_anew: bool) -> None:
        if is_listed_anew or self._write_problems:
            self._write_problems = ()
            self.search(self.query)
        self._release()

    def _on_unsaved(self, loaded: _Loaded, problems: Problems) -> None:
        loaded.submitted = None  # the next save tries it again
        self._fail_write(problems)

    def _release(self) -> None:
        if not self._reads:
            self._loaded = {
                key: each
                for key, each in self._loaded.items()
                if key == self.open_id or each.saved is not each.chat or each.chat.pending
            }

    def _show(self, entries: list[ChatEntry]) -> None:
        self.entries, self._read_problems = entries, ()
        self.changed.emit()

    def _fail_read(self, problems: Problems) -> None:
        self._read_problems = problems
        self.changed.emit()

    def _fail_write(self, problems: Problems) -> None:
        self._write_problems = problems
        self.changed.emit()


def _listing(chat: Chat) -> tuple[object, ...]:
    return chat.title, chat.updated_s, chat.is_pinned, len(chat.pending), len(chat.all_turns)

"""This Mac's latest events, on disk: a line with the format's version, then a line for each."""

import json
import logging
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import suppress

from pydantic import ValidationError

from thunderloom.domain.activity import KEPT_EVENTS, Event
from thunderloom.node.changes import Changes
from thunderloom.protocol.home import Home
from thunderloom.protocol.stored import write_atomically

JOURNAL_FILE = "journal.jsonl"
MAX_REPEATS = 5  # of one event, word for word
MAX_ALIKE = 60  # with one title, about one Mac
REPEAT_WINDOW_S = 600.0

_HEADER = json.dumps({"version": 1}).encode()
_MAX_CHARACTERS = 600  # of each text

_log = logging.getLogger(__name__)


class Journal:
    """It never raises: a full disk must not stop the recovery that it tells of."""

    def __init__(self, home: Home) -> None:
        self._path = home.path / JOURNAL_FILE
        self._kept: deque[Event] = deque(maxlen=KEPT_EVENTS)
        self._count = 0
        self._appends_left = 0  # before the file is written afresh, which also mends it
        self._news = Changes()
        with suppress(OSError):
            self._read()

    @property
    def events(self) -> tuple[Event, ...]:
        return tuple(self._kept)

    def note(self, event: Event) -> None:
        event = _shortened(event)
        if self._is_flood(event):
            return
        self._kept.append(event)
        self._count += 1
        self._news.notify()
        try:
            self._write(event)
        except OSError as error:
            self._appends_left = 0
            _log.warning("The journal cannot be written: %s", error.strerror)

    async def watch(self) -> AsyncGenerator[tuple[Event, ...], None]:
        """All that are kept, even if there are none, and then new ones."""
        seen, fresh = self._count, self.events

        def has_news() -> bool:
            return self._count > seen

        while True:
            yield fresh
            await self._news.until(has_news)
            seen, fresh = self._count, self.events[seen - self._count :]

    def _is_flood(self, event: Event) -> bool:
        alike = [
            (other.cause, other.deployment)
            for other in self._kept
            if other.title == event.title
            and other.node == event.node
            and abs(other.time_s - event.time_s) < REPEAT_WINDOW_S
        ]
        repeats = alike.count((event.cause, event.deployment))
        return repeats >= MAX_REPEATS or len(alike) >= MAX_ALIKE

    def _read(self) -> None:
        header, *lines = self._path.read_bytes().splitlines() or [_HEADER]
        if header != _HEADER:  # damaged, or from a newer Thunderloom
            self._path.replace(self._path.with_suffix(".unread.jsonl"))
            return
        for line in lines:
            with suppress(ValidationError):  # cut off by a crash
                self._kept.append(Event.model_validate_json(line))

    def _write(self, event: Event) -> None:
        if self._appends_left:
            with self._path.open("ab") as file:
                file.write(_line(event))
            self._appends_left -= 1
        else:
            write_atomically(self._path, b"".join((_HEADER, b"\n", *map(_line, self._kept))))
            self._appends_left = KEPT_EVENTS


def _line(event: Event) -> bytes:
    return event.model_dump_json().encode() + b"\n"


def _shortened(event: Event) -> Event:
    """A file's name can hold bytes that are not Unicode, which JSON cannot carry."""
    texts = {
        field: value[:_MAX_CHARACTERS].encode(errors="replace").decode()
        for field, value in event
        if isinstance(value, str)
    }
    return event.model_copy(update=texts)

"""This Mac's recent events on disk: a line with the format's version, then one line each."""

import json
import logging
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import suppress

from pydantic import ValidationError

from thunderloom.domain.activity import MAX_EVENTS, ActivityEvent
from thunderloom.node.changes import ChangeNotifier
from thunderloom.protocol.home import Home
from thunderloom.protocol.stored import write_atomically

JOURNAL_FILE = "journal.jsonl"
MAX_REPEATS = 5  # identical events
MAX_SIMILAR = 60  # events with the same title and Mac
REPEAT_WINDOW_S = 600.0

_HEADER = json.dumps({"version": 1}).encode()
_MAX_CHARACTERS = 600  # of each text

_log = logging.getLogger(__name__)


class Journal:
    """An event log that never raises: a full disk must not stop the recovery being logged."""

    def __init__(self, home: Home) -> None:
        self._path = home.path / JOURNAL_FILE
        self._events: deque[ActivityEvent] = deque(maxlen=MAX_EVENTS)
        self._count = 0
        self._appends_left = 0  # until the file is rewritten, which also repairs it
        self._changes = ChangeNotifier()
        with suppress(OSError):
            self._read()

    @property
    def events(self) -> tuple[ActivityEvent, ...]:
        return tuple(self._events)

    def record(self, event: ActivityEvent) -> None:
        event = _shortened(event)
        if self._is_flood(event):
            return
        self._events.append(event)
        self._count += 1
        self._changes.notify()
        try:
            self._write(event)
        except OSError as error:
            self._appends_left = 0
            _log.warning("The journal cannot be written: %s", error.strerror)

    async def watch(self) -> AsyncGenerator[tuple[ActivityEvent, ...], None]:
        """Yield all stored events (possibly none), and then each batch of new ones."""
        seen, fresh = self._count, self.events

        def has_new_events() -> bool:
            return self._count > seen

        while True:
            yield fresh
            await self._changes.until(has_new_events)
            seen, fresh = self._count, self.events[seen - self._count :]

    def _is_flood(self, event: ActivityEvent) -> bool:
        similar = [
            (other.cause, other.deployment)
            for other in self._events
            if other.title == event.title
            and other.node == event.node
            and abs(other.time_s - event.time_s) < REPEAT_WINDOW_S
        ]
        repeats = similar.count((event.cause, event.deployment))
        return repeats >= MAX_REPEATS or len(similar) >= MAX_SIMILAR

    def _read(self) -> None:
        header, *lines = self._path.read_bytes().splitlines() or [_HEADER]
        if header != _HEADER:  # damaged, or from a newer Thunderloom
            self._path.replace(self._path.with_suffix(".unread.jsonl"))
            return
        for line in lines:
            with suppress(ValidationError):  # cut off by a crash
                self._events.append(ActivityEvent.model_validate_json(line))

    def _write(self, event: ActivityEvent) -> None:
        if self._appends_left:
            with self._path.open("ab") as file:
                file.write(_line(event))
            self._appends_left -= 1
        else:
            write_atomically(self._path, b"".join((_HEADER, b"\n", *map(_line, self._events))))
            self._appends_left = MAX_EVENTS


def _line(event: ActivityEvent) -> bytes:
    return event.model_dump_json().encode() + b"\n"


def _shortened(event: ActivityEvent) -> ActivityEvent:
    """Truncate the texts, and replace what JSON cannot encode, as in a non-Unicode file name."""
    texts = {
        field: value[:_MAX_CHARACTERS].encode(errors="replace").decode()
        for field, value in event
        if isinstance(value, str)
    }
    return event.model_copy(update=texts)

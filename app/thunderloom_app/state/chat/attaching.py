"""Reads the files and pictures that are attached to a draft, off the UI thread."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from PySide6.QtCore import QBuffer, QObject, Signal
from PySide6.QtGui import QImage

from thunderloom.attachments.documents import MAX_DOCUMENT_BYTES, document_text
from thunderloom.attachments.files import read_file
from thunderloom.attachments.pictures import compact_picture, is_picture, thumbnail
from thunderloom.domain.picture import MAX_PICTURE_BYTES
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom_app.state.background import BackgroundJob, BackgroundRunner, Problems
from thunderloom_app.state.chat.chat import Chat
from thunderloom_app.state.chat.conversation import Conversation
from thunderloom_app.state.chat.turn import Attachment, Draft

MAX_ATTACHMENTS = 20  # of one message

_THUMBNAIL_PX = 320


@dataclass(eq=False)
class Reading:
    name: str
    chat: Chat  # as it was when this was attached
    read: Callable[[], Attachment]
    job: BackgroundJob = field(default_factory=BackgroundJob)


class Attacher(QObject):
    """Reads one file at a time, which keeps their order and bounds the memory used."""

    changed = Signal()

    def __init__(self, background: BackgroundRunner, conversation: Conversation) -> None:
        super().__init__()
        self.problems: Problems = ()
        self._background = background
        self._conversation = conversation
        self._queue: list[Reading] = []

    @property
    def readings(self) -> list[Reading]:
        """Those for the draft in the composer."""
        chat = self._conversation.chat
        return [r for r in self._queue if (r.chat.id, r.chat.editing) == (chat.id, chat.editing)]

    def attach_files(self, paths: list[Path]) -> None:
        self.dismiss()
        for path in paths:
            self._enqueue(path.name, partial(read_attachment, path))

    def attach_image(self, image: QImage) -> None:
        self.dismiss()
        self._enqueue("Pasted picture", lambda: attachment_of("Pasted picture", _bytes_of(image)))

    def attach_text(self, text: str) -> None:
        self.dismiss()
        data = text.encode(errors="replace")
        name = "Pasted text"
        self._enqueue(name, lambda: Attachment(name=name, text=document_text(name, data)))

    def remove(self, attachment: Attachment) -> None:
        def without(draft: Draft) -> Draft:
            kept = tuple(each for each in draft.attachments if each.id != attachment.id)
            return draft.model_copy(update={"attachments": kept})

        self._conversation.change_draft(self._conversation.chat, without)

    def cancel(self, reading: Reading) -> None:
        reading.job.cancel()
        self._end(reading)

    def dismiss(self) -> None:
        self.problems = ()
        self.changed.emit()

    def _enqueue(self, name: str, read: Callable[[], Attachment]) -> None:
        chat = self._conversation.chat
        if len(chat.draft.attachments) + len(self.readings) >= MAX_ATTACHMENTS:
            cause = f"A message takes at most {MAX_ATTACHMENTS} attachments."
            self.problems = (Problem(code="input", cause=cause, fix="Send the rest in another."),)
        else:
            self._queue.append(Reading(name, chat, read))
            self._read_next()
        self.changed.emit()

    def _read_next(self) -> None:
        if self._queue and (first := self._queue[0]).job.future is None:
            done, failed = partial(self._on_read, first), partial(self._end, first)
            first.job = self._background.compute(first.read, done, failed)

    def _on_read(self, reading: Reading, attachment: Attachment) -> None:
        def add(draft: Draft) -> Draft:
            return draft.model_copy(update={"attachments": (*draft.attachments, attachment)})

        self._conversation.change_draft(reading.chat, add)
        self._end(reading)

    def _end(self, reading: Reading, problems: Problems = ()) -> None:
        self._queue.remove(reading)
        self.problems += problems
        self._read_next()
        self.changed.emit()


def read_attachment(path: Path) -> Attachment:
    return attachment_of(path.name, read_file(path, max(MAX_DOCUMENT_BYTES, MAX_PICTURE_BYTES)))


def attachment_of(name: str, data: bytes) -> Attachment:
    if not data.strip():
        raise ThunderloomError.of("input", f"{name} is empty.", "Check that it was saved.")
    if not is_picture(name, data):
        return Attachment(name=name, text=document_text(name, data))
    picture = compact_picture(name, data)
    return Attachment(name=name, picture=picture, thumbnail=thumbnail(name, picture, _THUMBNAIL_PX))


def _bytes_of(image: QImage) -> bytes:
    buffer = QBuffer()
    image.save(buffer, "PNG", 90)  # type: ignore[call-overload]  # the stub asks for bytes
    return bytes(buffer.data().data())

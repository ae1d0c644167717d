"""Carries out a `Save`: copies one stage's part of a prompt's cache, and hands it to the writer."""

from thunderloom.engine.disk_cache.files import file_name
from thunderloom.engine.disk_cache.index import STATE
from thunderloom.engine.disk_cache.parts import StageParts
from thunderloom.engine.disk_cache.writer import EntryWriter
from thunderloom.engine.loop.step import Save
from thunderloom.engine.split.stage_cache import StageCache

_WAIT_S = 0.25


def save(writer: EntryWriter, parts: StageParts, cache: StageCache, operation: Save) -> None:
    """Nothing is written twice. A stage with no such layers still marks the entry, as an index."""

    def is_new(entry: str, names: dict[str, int]) -> bool:
        return not (writer.folder.path / entry / file_name(names)).exists()

    entries = [f"{operation.group}/{key}" for key in operation.keys]
    for number, entry in list(enumerate(entries))[operation.first :]:
        if is_new(entry, parts.of_segment):
            if not writer.await_room(_WAIT_S):
                break
            writer.write(entry, parts.segment(cache, number), number)
    else:
        state = entries[-1] + STATE
        if operation.with_state and is_new(state, parts.of_state) and writer.await_room(_WAIT_S):
            writer.write(state, parts.state(cache), 0)
    writer.mark_used(entries)

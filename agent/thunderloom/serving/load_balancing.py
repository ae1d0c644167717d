"""Prefix-aware load balancing: which replica takes the next request. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass
from os.path import commonprefix

from thunderloom.domain.request import Request

# A cached prefix counts only on a replica that runs at most this many more requests than the least
# loaded one. Otherwise a shared system prompt would send every request to one replica.
_MAX_IMBALANCE = 2


@dataclass(frozen=True)
class ReplicaLoad:
    """A replica's load, and the prompts that its prefix cache probably holds."""

    running: int
    recent_prompts: Sequence[str]  # the `prefix_text` of its latest requests
    last_used: int = 0


def prefix_text(request: Request) -> str:
    """Text that shares a prefix with another request's when their prompts do."""
    if request.prompt is not None:
        return request.prompt if isinstance(request.prompt, str) else str(request.prompt)[:-1]
    return "".join(
        f"\0{m.role}\0{[len(p.data) for p in m.images] or ''}{m.content}" for m in request.messages
    )


def choose_replica(candidates: Sequence[ReplicaLoad], max_batch_size: int, text: str) -> int | None:
    """The index of the replica with the longest cached prefix, or else the least loaded.

    Full replicas are skipped. None if all are full.
    """

    least = min(candidate.running for candidate in candidates)

    def cached_length(candidate: ReplicaLoad) -> int:
        if candidate.running > least + _MAX_IMBALANCE:
            return 0
        shared = ((len(commonprefix([text, old])), len(old)) for old in candidate.recent_prompts)  # noqa: RUF071
        return max((size for size, whole in shared if 2 * size > whole), default=0)

    def sort_key(index: int) -> tuple[int, int, int]:
        return (
            -cached_length(candidates[index]),
            candidates[index].running,
            candidates[index].last_used,
        )

    with_room = (index for index, item in enumerate(candidates) if item.running < max_batch_size)
    return min(with_room, key=sort_key, default=None)

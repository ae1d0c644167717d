"""Admission control: the waiting queue, starting and releasing requests, and preemption."""

from collections.abc import Sequence

from thunderloom.engine.disk_cache.index import SEGMENT_TOKENS
from thunderloom.engine.schedule.kv_cache_manager import KVCacheManager
from thunderloom.engine.schedule.state import RequestState, common_prefix_length
from thunderloom.engine.vision.spans import uncut

# A chat template's last few tokens, such as an opening of reasoning, often change in the next turn.
STATE_TAIL_TOKENS = 8
_LONE_TAIL_TOKENS = 24  # prefilled in the first decode step to save a step; one in a batch
_HEADROOM_TOKENS = 128  # per request, so that admitting one does not soon preempt another
_WORTH_SHARING_TOKENS = 64


class Admission:
    """Requests start in order of arrival. If they outgrow the budget, the latest is preempted."""

    def __init__(self, kv_manager: KVCacheManager, batch_limit: int) -> None:
        self.waiting: list[RequestState] = []
        self.preemptions = 0
        self._kv_manager = kv_manager
        self._batch_limit = batch_limit
        # Pending releases, each with the tokens to requeue it with, if any.
        self._leaving: dict[RequestState, Sequence[int] | None] = {}
        self._has_changed = False

    @property
    def is_settled(self) -> bool:
        return not self._has_changed

    def mark_changed(self) -> None:
        """Note a change that may let a waiting request start."""
        self._has_changed = True

    def enqueue(self, request: RequestState) -> None:
        self.waiting = sorted([*self.waiting, request], key=lambda other: other.arrival)
        self.mark_changed()

    def release(self, request: RequestState, requeue_with: Sequence[int] | None = None) -> None:
        """Takes effect in `admit`, so that a batch is split once for all that leave it together."""
        request.version += 1
        if request in self.waiting:
            self.waiting.remove(request)
        self._leaving[request] = requeue_with
        self.mark_changed()

    def admit(self) -> list[RequestState]:
        """Apply the pending releases and start what fits. Return the requests that started."""
        if not self._has_changed:
            return []
        self._apply_releases()
        self._has_changed = bool(self._leaving)
        started, running = [], len(self._kv_manager.requests)
        for request in list(self.waiting):
            if running >= self._batch_limit or (running and not self._has_room_for(request)):
                break
            if self._start(request):
                started.append(request)
                running += 1
        return started

    def preempt_to_fit(self) -> bool:
        """Preempt until the rest fit. The last request always runs: the budget is sized for one.

        Return False if that must wait for drafts to be verified.
        """
        while not self._kv_manager.fits() and len(requests := self._kv_manager.requests) > 1:
            if self._kv_manager.verifying:
                return False
            latest = max(requests, key=lambda request: request.arrival)
            self.release(latest, requeue_with=latest.tokens)
            self._apply_releases()
            self.preemptions += 1
        return True

    def vacate(self) -> None:
        """Empty every KV store. Running requests are requeued, and will be prefilled again."""
        self._apply_releases()
        for request in self._kv_manager.requests:
            self.release(request, requeue_with=request.tokens)
        self._apply_releases()
        self._kv_manager.forget_prefixes()

    def _apply_releases(self) -> None:
        verifying = self._kv_manager.verifying
        leaving = {r: tokens for r, tokens in self._leaving.items() if r not in verifying}
        self._leaving = {r: tokens for r, tokens in self._leaving.items() if r in verifying}
        self._kv_manager.close(leaving)
        for request, tokens in leaving.items():
            if tokens is not None:
                request.tokens = list(tokens)
                self.enqueue(request)

    def _has_room_for(self, newcomer: RequestState) -> bool:
        kv_fraction_of = self._kv_manager.kv_fraction_of
        growth = sum(
            kv_fraction_of(batch.requests, _with_headroom(batch.requests, batch.longest))
            - batch.kv_fraction
            for batch in self._kv_manager.batches
        )
        return self._kv_manager.fits(
            growth + kv_fraction_of([newcomer], _with_headroom([newcomer], len(newcomer.tokens)))
        )

    def _start(self, request: RequestState) -> bool:
        """Return False if it should wait for an earlier prompt's shared prefix to be cached."""
        if request.waits_for and request.waits_for.is_prefilling:
            return False
        match = self._kv_manager.find(request)
        request.waits_for = self._find_shared_prefill(request, match.length + _WORTH_SHARING_TOKENS)
        if request.waits_for:
            return False
        self.waiting.remove(request)
        self._kv_manager.open(request, match)
        self._kv_manager.find_on_disk(request)
        request.shared_tokens, request.is_prompt_cached = match.shared, False
        self.plan_chunks(request)
        return True

    def plan_chunks(self, request: RequestState) -> None:
        """Choose where prefill must end, and where on the way a state is saved."""
        has_state, start = self._kv_manager.capabilities.has_state, request.num_scheduled
        is_alone = not self.waiting and len(self._kv_manager.batches) == 1
        tail = STATE_TAIL_TOKENS if has_state else _LONE_TAIL_TOKENS if is_alone else 1
        end = max(len(request.tokens) - tail, request.pictures_end)  # only prefill takes pictures
        stops, request.disk_ends = {end}, set()
        if has_state:
            # The next prompt is likely to diverge where this one leaves a cached one, or its
            # system prompt. Templates drop a turn's reasoning once the user speaks again.
            forks = {request.shared_tokens, request.system_tokens}
            forks = {
                uncut(at, request.pictures)
                for at in forks
                if start + _WORTH_SHARING_TOKENS <= at < end
            }
            request.anchors |= forks | ({end} if request.starts_turn else set())
            # So that another question about the same pictures need not encode them.
            stops |= forks | {request.pictures_end}
            request.disk_ends = _disk_ends(request, sorted({request.system_tokens, end}))
        request.state_ends = stops
        request.chunk_ends = sorted(stop for stop in stops | request.disk_ends if stop > start)

    def _find_shared_prefill(self, request: RequestState, min_tokens: int) -> RequestState | None:
        earlier = (other for other in self._kv_manager.requests if other.arrival < request.arrival)
        prefilling = (
            other
            for other in earlier
            if other.is_prefilling and self._kv_manager.capabilities.resumes
        )
        return next(
            (
                r
                for r in prefilling
                if common_prefix_length(r.prefix_key, request.prefix_key) >= min_tokens
            ),
            None,
        )


def _disk_ends(request: RequestState, places: Sequence[int]) -> set[int]:
    """The last whole segment before each of these places, if a state is due there."""
    ends: set[int] = set()
    for count in (place // SEGMENT_TOKENS for place in places):
        length, disk = count * SEGMENT_TOKENS, request.disk
        is_reached = request.num_scheduled < length == uncut(length, request.pictures)
        if disk and is_reached and disk.state_is_due(count, ends):
            ends.add(count)
    return {count * SEGMENT_TOKENS for count in ends}


def _with_headroom(requests: Sequence[RequestState], length: int) -> int:
    return length + min(
        _HEADROOM_TOKENS, max(request.max_length - len(request.tokens) for request in requests)
    )

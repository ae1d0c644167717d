"""Runs input processing beside the step loop, so that it pauses no other reply."""

import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace

from thunderloom.engine.inputs.processor import ProcessedRequest, count_tokens, process_request
from thunderloom.engine.inputs.system_prompt import system_tokens
from thunderloom.engine.inputs.tokenizer_info import TokenizerInfo
from thunderloom.protocol.worker import Submit

_LARGE_CHARACTERS = 50_000
# A template holds the GIL. The step loop asks for it back several times a step, and by default
# would wait 5 ms each time.
_SWITCH_INTERVAL_S = 0.0002


@dataclass(frozen=True)
class ProcessedInput:
    command: Submit
    outcome: Future[ProcessedRequest | int]  # a token count, if only that was asked


class InputThreads:
    """Large requests have a thread of their own, so that they never delay small ones."""

    def __init__(
        self,
        info: TokenizerInfo,
        context_tokens: int,
        post: Callable[[ProcessedInput], None],
        finds_system: bool = False,
    ) -> None:
        """`post` is called from any thread, and leads to `claim` on the step loop's."""
        sys.setswitchinterval(_SWITCH_INTERVAL_S)
        self._info = info
        self._context_tokens = context_tokens
        self._post, self._finds_system = post, finds_system
        self._small, self._large = (ThreadPoolExecutor(1, "inputs") for _ in range(2))
        self._pending: dict[str, ProcessedInput] = {}

    def add(self, command: Submit) -> None:
        request = command.request
        is_large = request.characters > _LARGE_CHARACTERS or request.pictures
        thread = self._large if is_large else self._small
        pending = ProcessedInput(command, thread.submit(self._process, command))
        self._pending[command.key] = pending
        pending.outcome.add_done_callback(lambda _: self._post(pending))

    def cancel(self, key: str) -> None:
        if pending := self._pending.pop(key, None):
            pending.outcome.cancel()

    def claim(self, processed: ProcessedInput) -> bool:
        """False if the request was cancelled meanwhile."""
        return self._pending.pop(processed.command.key, None) is not None

    def _process(self, command: Submit) -> ProcessedRequest | int:
        request, info, context_tokens = command.request, self._info, self._context_tokens
        if command.only_count:
            return count_tokens(request, info, context_tokens)
        processed = process_request(request, info, context_tokens)
        if self._finds_system:
            count = system_tokens(request, processed.prompt.tokens, info, context_tokens)
            return replace(processed, system_tokens=count)
        return processed

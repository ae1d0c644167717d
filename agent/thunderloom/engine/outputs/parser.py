"""Runs a chat format's parser over a reply as it is generated, and finds stop sequences."""

from collections.abc import Sequence

from thunderloom.domain.problem import ThunderloomError
from thunderloom.engine.formats.markers import TOKEN_BREAK
from thunderloom.engine.formats.reply import OneCallDoneError, ParsedDelta, ParsedReply
from thunderloom.engine.formats.scanner import ParseError, Scanner
from thunderloom.engine.inputs.tokenize import Prompt


class OutputParser:
    def __init__(self, prompt: Prompt, id_seed: str) -> None:
        self.stops: Sequence[str] = ()
        self.stopped_by: str | None = None
        self.is_done = False  # the one call that was allowed is complete
        self._scan = Scanner()
        self._reply = ParsedReply(prompt.rules, id_seed)
        self._parsing = prompt.chat_format.parse(self._scan, self._reply)
        self._held = ""  # text that may be the start of a stop sequence
        # The break makes the parser pass on all of a continued message, which is then dropped.
        is_begun = prompt.is_continued and prompt.opening
        self._advance(prompt.opening + TOKEN_BREAK * bool(is_begun))
        self._reply.take()

    @property
    def is_reasoning(self) -> bool:
        return self._reply.is_reasoning

    def add(self, piece: str) -> ParsedDelta:
        self._advance(piece)
        return self._before_stops(self._reply.take())

    def finish(self, piece: str, is_complete: bool) -> ParsedDelta:
        """`is_complete`: the model ended the reply. If not, a call that breaks off is no error."""
        self._advance(piece)
        self._scan.is_closed = True
        self._advance("", is_cut_off=not is_complete)
        delta = self._before_stops(self._reply.take())
        delta.text += self._held
        return delta

    def _advance(self, piece: str, is_cut_off: bool = False) -> None:
        self._scan.feed(piece)
        try:
            next(self._parsing, None)
        except OneCallDoneError:
            self.is_done = True
        except ParseError as error:
            if not is_cut_off:
                cause = f"The model wrote a tool call that cannot be read: {error}."
                fix = "Try again. With strict tools, every call is well formed."
                raise ThunderloomError.of("bad_call", cause, fix) from error

    def _before_stops(self, delta: ParsedDelta) -> ParsedDelta:
        if self.stopped_by:
            return ParsedDelta()
        if not self.stops:
            return delta
        text = self._held + delta.text
        hits = [(at, stop) for stop in self.stops if (at := text.find(stop)) >= 0]
        if hits:
            at, self.stopped_by = min(hits, key=lambda hit: hit[0] + len(hit[1]))
            delta.text, self._held = text[:at], ""
            return delta
        starts = range(max(0, len(text) - max(map(len, self.stops))), len(text))
        at = next((n for n in starts if any(s.startswith(text[n:]) for s in self.stops)), len(text))
        delta.text, self._held = text[:at], text[at:]
        return delta

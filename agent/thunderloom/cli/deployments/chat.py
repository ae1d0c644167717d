"""`thunderloom run`: one answer, or a chat in the terminal."""

import asyncio
import json
import signal
import sys
from contextlib import aclosing, suppress
from dataclasses import dataclass
from pathlib import Path

from thunderloom.attachments.files import read_file
from thunderloom.attachments.pictures import compact_picture
from thunderloom.cli.deployments.ensure_deployed import ensure_deployed
from thunderloom.cli.output import note, notes, printable
from thunderloom.cli.terminal import on_interrupt, read_line
from thunderloom.domain.deployment import DeployRequest
from thunderloom.domain.picture import MAX_PICTURE_BYTES, MAX_PICTURES, Picture
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.request import Finished, Interrupted, Message, Request, Result, Token
from thunderloom.launch.connect import connect
from thunderloom.protocol.client import Client
from thunderloom.protocol.home import Home


@dataclass(frozen=True)
class ChatOptions:
    prompt: str | None
    system: str | None
    raw: bool
    as_json: bool
    settings: Request  # the template for every request, which gets its own id and text
    images: tuple[Path, ...] = ()  # for the first message


async def chat(request: DeployRequest, local_nodes: int, options: ChatOptions) -> None:
    if options.raw and options.system:
        cause = "A raw prompt has no system prompt."
        raise ThunderloomError.of("input", cause, "Leave out --raw or --system.")
    if options.raw and options.images:
        raise ThunderloomError.of(
            "input", "A raw prompt has no pictures.", "Leave out --raw or --image."
        )
    pictures = _read_pictures(options.images)
    if task := asyncio.current_task():
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    async with connect(Home.default(), local_nodes) as connection:
        if pictures and not (spec := await connection.client.describe(request.model)).vision:
            cause = f"{spec.name} cannot see pictures."
            raise ThunderloomError.of(
                "input", cause, "Choose a model that can, or leave out --image."
            )
        deployment = await ensure_deployed(connection.client, request)
        conversation = _Conversation(connection.client, deployment.id, options, pictures)
        if options.prompt is None:
            await conversation.converse()
        else:
            await conversation.answer(options.prompt)
        if not connection.temporary:
            note("The model stays loaded. `thunderloom stop` frees it.")


def _read_pictures(paths: tuple[Path, ...]) -> tuple[Picture, ...]:
    if len(paths) > MAX_PICTURES:
        cause = f"A request takes at most {MAX_PICTURES} pictures."
        raise ThunderloomError.of("input", cause, "Give fewer.")
    files = ((path.name, read_file(path.expanduser(), MAX_PICTURE_BYTES)) for path in paths)
    return tuple(Picture(data=compact_picture(name, data)) for name, data in files)


class _Conversation:
    def __init__(
        self,
        client: Client,
        deployment_id: str,
        options: ChatOptions,
        pictures: tuple[Picture, ...],
    ) -> None:
        self._client = client
        self._pictures = pictures
        self._deployment_id = deployment_id
        self._options = options
        self._history = [Message(role="system", content=options.system)] if options.system else []

    async def converse(self) -> None:
        note("Type a message. Ctrl-C stops a reply, and Ctrl-D ends the chat.")
        while (line := await read_line("> ")) is not None:
            try:
                if line.strip():
                    await self.answer(line)
            except ThunderloomError as error:
                if error.is_fault or not sys.stdin.isatty():
                    raise
                note(f"Error: {error}", style="red")

    async def answer(self, text: str) -> None:
        options = self._options
        messages = (*self._history, Message(role="user", content=text, images=self._pictures))
        given = {"prompt": text} if options.raw else {"messages": messages}
        settings = options.settings.model_dump(exclude={"id", "prompt"})
        results = await self._stream(Request.model_validate(settings | given))
        self._pictures = ()
        self._history = [*messages, Message(role="assistant", content=results[0].text)]
        if options.as_json:
            sequences = [result.model_dump(mode="json") for result in results]
            several = options.settings.sampling.num_sequences > 1
            print(
                json.dumps(sequences[0] | ({"sequences": sequences} if several else {})), flush=True
            )

    async def _stream(self, request: Request) -> list[Result]:
        interrupted = asyncio.Event()
        cancelling = asyncio.create_task(self._cancel_when(interrupted, request.id))
        results: list[Result] = []
        shown = ""
        try:
            with on_interrupt(interrupted.set):
                async with aclosing(self._client.generate(self._deployment_id, request)) as events:
                    async for event in events:
                        if isinstance(event, Token):
                            self._show(event.text, event.reasoning)
                            shown += event.text
                        elif isinstance(event, Interrupted):
                            self._show_pause(event, mid_line=bool(shown))
                        elif isinstance(event, Finished):
                            self._show_result(event.result, shown)
                            results, shown = [*results, event.result], ""
        finally:
            cancelling.cancel()
            self._show("\n" if shown else "")
        return results

    def _show_pause(self, event: Interrupted, *, mid_line: bool) -> None:
        start = "\n" * (mid_line and notes.is_terminal and not self._options.as_json)
        needs_consent = event.problem.code == "internet"
        outlook = "`thunderloom apply` downloads it." if needs_consent else "The reply will resume."
        note(f"{start}Paused: {event.problem.cause} {outlook}", style="yellow")

    def _show_result(self, result: Result, shown: str) -> None:
        self._show(result.text[len(shown) :] + "\n")
        if not self._options.as_json:
            for item in result.logprobs:
                note("  ".join(f"{one.token!r} {one.logprob:.3f}" for one in (item, *item.top)))
            note(_summary(result))

    async def _cancel_when(self, interrupted: asyncio.Event, request_id: str) -> None:
        await interrupted.wait()
        with suppress(ThunderloomError):  # then the stream fails too, and says why
            await self._client.cancel(self._deployment_id, request_id)

    def _show(self, text: str, reasoning: str = "") -> None:
        if not self._options.as_json:
            notes.print(printable(reasoning), end="", style="dim")
            print(printable(text), end="", flush=True)


def _summary(result: Result) -> str:
    parts = [f"{result.completion_tokens} tokens"]
    if result.time_to_first_token_ms is not None:
        parts.append(f"{result.time_to_first_token_ms / 1000:.2f} s to first token")
    if result.tokens_per_second is not None:
        parts.append(f"{result.tokens_per_second:.1f} tok/s")
    return ", ".join([*parts, result.finish_reason.replace("_", " ")])

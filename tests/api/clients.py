"""The official clients, and one way to send the same request to each API."""

import ssl
from contextlib import asynccontextmanager
from dataclasses import dataclass

import aiohttp
import anthropic
import openai

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
RESPONSES, MESSAGES = "/v1/responses", "/v1/messages"
PATHS = (CHAT, COMPLETIONS, RESPONSES, MESSAGES)

HELLO = [{"role": "user", "content": "Hello"}]
API_ERRORS = (openai.APIError, anthropic.APIError)
_TLS = ssl.create_default_context()


def body_for(path, text="Hello", /, **fields):
    messages = [{"role": "user", "content": text}]
    prompt = {COMPLETIONS: {"prompt": text}, RESPONSES: {"input": text}}
    limit = "max_output_tokens" if path == RESPONSES else "max_tokens"
    return {"model": "default", limit: 4} | prompt.get(path, {"messages": messages}) | fields


@dataclass(frozen=True)
class Clients:
    openai: openai.AsyncOpenAI
    anthropic: anthropic.AsyncAnthropic
    http: aiohttp.ClientSession

    async def ask(self, path, text="Hello", /, stream=False, **fields):
        """The reply, or a list of its events."""
        # The client's own type for a chunk of a completion lacks the null that OpenAI sends.
        lenient = self.openai.copy(_extra_kwargs={"_strict_response_validation": not stream})
        api = {
            CHAT: self.openai.chat.completions,
            COMPLETIONS: lenient.completions,
            RESPONSES: self.openai.responses,
            MESSAGES: self.anthropic.messages,
        }[path]
        reply = await api.create(**body_for(path, text), stream=stream, extra_body=fields)
        return [event async for event in reply] if stream else reply

    async def refusal(self, path, **options):
        async with self.http.post(path, **options) as response:
            body = await response.json()
        assert body.get("type") == ("error" if path.startswith(MESSAGES) else None)
        return response.status, body["error"]

    async def health(self, **options):
        async with self.http.get("/health", **options) as response:
            return response.status


@asynccontextmanager
async def clients_of(url, key="unused"):
    """Clients that validate each reply against the vendor's own types."""
    options = {"api_key": key, "max_retries": 0, "_strict_response_validation": True}
    async with (
        openai.AsyncOpenAI(base_url=f"{url}/v1", **_http(openai), **options) as for_openai,
        anthropic.AsyncAnthropic(base_url=url, **_http(anthropic), **options) as for_anthropic,
        aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0)) as http,
    ):
        yield Clients(for_openai, for_anthropic, http)


def _http(vendor):
    """The vendor's own HTTP client. Left to itself, it reads every root certificate again."""
    return {"http_client": vendor.DefaultAsyncHttpxClient(verify=_TLS)}

"""The settings that point each coding agent at the API."""

import json
import shlex
from dataclasses import dataclass

# A coding agent's system prompt and tool definitions alone take many thousands of tokens.
AGENT_CONTEXT_TOKENS = 65_536

_PROVIDER = "thunderloom"
_ANY_KEY = "none"  # Claude Code asks for a login unless it has some key
_LONGEST_REPLY_TOKENS = 32_000


@dataclass(frozen=True)
class CodingAgentConfig:
    where: str  # what to do with the text
    language: str
    text: str


def claude_code(url: str, key: str | None, model: str, context_tokens: int) -> CodingAgentConfig:
    variables = {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_AUTH_TOKEN": key or _ANY_KEY,
        "ANTHROPIC_MODEL": model,
        "ANTHROPIC_DEFAULT_OPUS_MODEL": model,
        "ANTHROPIC_DEFAULT_SONNET_MODEL": model,
        "ANTHROPIC_DEFAULT_HAIKU_MODEL": model,
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(context_tokens),
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(_reply_tokens(context_tokens)),
        # This header changes and is at the start of the prompt, which defeats the prefix cache.
        "CLAUDE_CODE_ATTRIBUTION_HEADER": "0",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    lines = [f"{name}={shlex.quote(value)} \\" for name, value in variables.items()]
    return CodingAgentConfig(
        "Run this in Terminal, in your project's folder.", "sh", "\n".join([*lines, "claude"])
    )


def codex(url: str, key: str | None, model: str, context_tokens: int) -> CodingAgentConfig:
    lines = [
        f"model = {_toml(model)}",
        f"model_provider = {_toml(_PROVIDER)}",
        f"model_context_window = {context_tokens}",
        "",
        f"[model_providers.{_PROVIDER}]",
        'name = "Thunderloom"',
        f"base_url = {_toml(f'{url}/v1')}",
        'wire_api = "responses"',
    ]
    if key:
        lines.append(f"experimental_bearer_token = {_toml(key)}")
    where = "Put this in ~/.codex/config.toml, above any [section] and in place of any model line."
    return CodingAgentConfig(where, "toml", "\n".join(lines))


def opencode(url: str, key: str | None, model: str, context_tokens: int) -> CodingAgentConfig:
    limit = {"context": context_tokens, "output": _reply_tokens(context_tokens)}
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "name": "Thunderloom",
        "options": {"baseURL": f"{url}/v1"} | ({"apiKey": key} if key else {}),
        "models": {model: {"limit": limit}},
    }
    settings = {"model": f"{_PROVIDER}/{model}", "provider": {_PROVIDER: provider}}
    where = "Save this as opencode.json, in your project's folder or in ~/.config/opencode."
    return CodingAgentConfig(where, "json", json.dumps(settings, indent=2, ensure_ascii=False))


CODING_AGENTS = {"Claude Code": claude_code, "Codex": codex, "OpenCode": opencode}


def _reply_tokens(context_tokens: int) -> int:
    """The output limit. A coding agent reserves this much context, so most is left for prompts."""
    return min(context_tokens // 4, _LONGEST_REPLY_TOKENS)


def _toml(text: str) -> str:
    """A TOML string. JSON's escapes work, except that TOML forbids surrogates and a bare DEL."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")

"""The settings that point each coding agent at the API."""

import json
import shlex
from dataclasses import dataclass

# A coding agent's system prompt and tool definitions alone take many thousands of tokens.
AGENT_CONTEXT_TOKENS = 65_536

_PROVIDER = "thunderloom"
_ANY_KEY = "none"  # Claude Code asks for a login unless it has some key
_LONGEST_REPLY_TOKENS = 32_000
_PATIENCE_MS = 3_600_000  # prefill of a full context can take many minutes
_IN_TERMINAL = "Run this in Terminal, in your project's folder."
_CODEX_CATALOGUE = "$HOME/.codex/thunderloom-models.json"
_CODEX_INSTRUCTIONS = (
    "You are a coding agent in the user's terminal. Use the shell to read the project and to run "
    "its tests, and apply_patch to edit files. Go on until the task is done, then say briefly "
    "what you changed."
)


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
        # Pings hold its watchdog off for only five minutes.
        "CLAUDE_ENABLE_STREAM_WATCHDOG": "0",
        "API_TIMEOUT_MS": str(_PATIENCE_MS),
    }
    lines = [f"{name}={shlex.quote(value)} \\" for name, value in variables.items()]
    return CodingAgentConfig(_IN_TERMINAL, "sh", "\n".join([*lines, "claude"]))


def codex(url: str, key: str | None, model: str, context_tokens: int) -> CodingAgentConfig:
    """Codex offers apply_patch only to a model that its catalogue describes."""
    provider = {"name": "Thunderloom", "base_url": f"{url}/v1", "wire_api": "responses"}
    provider |= {"experimental_bearer_token": key} if key else {}
    settings = {"model": model, "model_provider": _PROVIDER} | {
        f"model_providers.{_PROVIDER}.{name}": value for name, value in provider.items()
    }
    options = [f"-c {shlex.quote(f'{name}={_toml(value)}')}" for name, value in settings.items()]
    catalogue = json.dumps({"models": [_codex_model(model, context_tokens)]}, ensure_ascii=False)
    lines = (
        f'mkdir -p "$HOME/.codex" && printf %s {shlex.quote(catalogue)} > "{_CODEX_CATALOGUE}"',
        " \\\n  ".join([f'codex -c "model_catalog_json={_CODEX_CATALOGUE}"', *options]),
    )
    return CodingAgentConfig(_IN_TERMINAL, "sh", "\n".join(lines))


def _codex_model(model: str, context_tokens: int) -> dict[str, object]:
    return {
        "slug": model,
        "display_name": model,
        "context_window": context_tokens,
        "base_instructions": _CODEX_INSTRUCTIONS,
        "apply_patch_tool_type": "freeform",
        "shell_type": "shell_command",
        "supports_parallel_tool_calls": True,
        "supported_reasoning_levels": [],
        "supports_reasoning_summaries": False,
        "support_verbosity": False,
        "truncation_policy": {"mode": "bytes", "limit": 10_000},
        "experimental_supported_tools": [],
        "visibility": "list",
        "supported_in_api": True,
        "priority": 0,
    }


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

import json
import os
import subprocess
import tomllib
from pathlib import Path

import pytest

from thunderloom.domain.coding_agents import claude_code, codex, opencode

URL = "http://127.0.0.1:52731"
KEY = "a'b\"c\\d$HOME`e`"
MODEL = 'org/Modèle 🧵 "7B"; it\'s\n$(new)\x7f'


@pytest.mark.parametrize("key", [KEY, None])
def test_a_shell_hands_claude_code_every_value_unchanged(tmp_path, key):
    program = tmp_path / "claude"
    program.write_text("#!/bin/sh\nexec /usr/bin/env -0\n")
    program.chmod(0o700)
    command = ["/bin/sh", "-c", claude_code(URL, key, MODEL, 65536).text]
    printed = subprocess.check_output(command, env={"PATH": str(tmp_path)})
    seen = dict(entry.split("=", 1) for entry in os.fsdecode(printed).split("\0") if entry)
    assert seen["ANTHROPIC_BASE_URL"] == URL
    assert seen["ANTHROPIC_AUTH_TOKEN"] == (key or "none")
    assert seen["ANTHROPIC_MODEL"] == seen["ANTHROPIC_DEFAULT_HAIKU_MODEL"] == MODEL
    assert seen["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] == "65536"


@pytest.mark.parametrize("key", [KEY, None])
def test_codex_gets_a_provider_that_speaks_responses_and_a_model_with_apply_patch(tmp_path, key):
    program = tmp_path / "codex"
    program.write_text("#!/bin/sh\nprintf '%s\\0' \"$@\"\n")
    program.chmod(0o700)
    environment = {"PATH": f"{tmp_path}:/bin", "HOME": str(tmp_path)}
    printed = subprocess.check_output(
        codex(URL, key, MODEL, 65536).text, shell=True, env=environment
    )
    catalogue, *options = os.fsdecode(printed).split("\0")[1::2]
    settings = tomllib.loads("\n".join(options))
    provider = settings["model_providers"][settings["model_provider"]]
    (model,) = json.loads(Path(catalogue.partition("=")[2]).read_text())["models"]
    assert (settings["model"], model["slug"], model["context_window"]) == (MODEL, MODEL, 65536)
    assert model["apply_patch_tool_type"] == "freeform"
    assert (provider["base_url"], provider["wire_api"]) == (f"{URL}/v1", "responses")
    assert provider.get("experimental_bearer_token") == key


@pytest.mark.parametrize("key", [KEY, None])
def test_opencode_gets_a_provider_that_lists_the_chosen_model(key):
    settings = json.loads(opencode(URL, key, MODEL, 65536).text)
    name, model = settings["model"].split("/", 1)
    provider = settings["provider"][name]
    assert model == MODEL
    assert provider["models"][model]["limit"] == {"context": 65536, "output": 16384}
    assert provider["options"]["baseURL"] == f"{URL}/v1"
    assert provider["options"].get("apiKey") == key

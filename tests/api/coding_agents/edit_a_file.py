"""Real coding agents edit a file through the API, with the settings that the window gives.

`make coding-agents` installs them, and runs this in a network namespace that has only loopback.
"""

import asyncio
import json
import os
from pathlib import Path

import pytest

from tests.support.chat_templates import said_by
from tests.support.cluster import deploy
from tests.support.scripted_checkpoint import write_scripted_checkpoint
from thunderloom.client import Client
from thunderloom.domain.api import ApiSettings
from thunderloom.domain.coding_agents import AGENT_CONTEXT_TOKENS, CODING_AGENTS
from thunderloom.launch.local_nodes import local_nodes
from thunderloom.protocol.home import Home

PROGRAMS = Path(os.environ["CODING_AGENTS"]).absolute()
KEY = "a-key-for-this-test"
OLD = "    return 0\n"
# No line ends in a space, which Claude Code itself would remove.
NEW = "    if a < b:\n\t\tprint(\"é\\n\", '&amp;')\n\n    return 3.10\n"
BEFORE, AFTER = (f"def f(a, b):\n{body}# end\n" for body in (OLD, NEW))
# The prompt ends with a marker for the number of results so far. A request with no tools is an
# agent's side job, such as naming the session.
TEMPLATE = (
    "{# <tool_call> <arg_key> #}"
    "{% set results = messages | selectattr('role', 'eq', 'tool') | list %}"
    "{{ results[-1].content[:200] if results }}"
    "<turn{{ [results | length, 2] | min if tools else 2 }}>"
)


def steps_of(agent, file):
    """The command's further arguments, and the calls that read and then edit the file."""
    lines = "".join(f"+{line}" for line in NEW.splitlines(keepends=True))
    patch = f"*** Begin Patch\n*** Update File: {file.name}\n@@\n-{OLD}{lines}*** End Patch\n"
    path = str(file)
    return {
        "Claude Code": (
            " --permission-mode acceptEdits --print 'Edit it.'",
            ("Read", {"file_path": path}),
            ("Edit", {"file_path": path, "old_string": OLD, "new_string": NEW}),
        ),
        "Codex": (
            " exec --skip-git-repo-check --sandbox workspace-write 'Edit it.'",
            ("exec_command", {"cmd": f"cat {file.name}"}),
            ("apply_patch", {"input": patch}),
        ),
        "OpenCode": (
            "opencode run 'Edit it.'",
            ("read", {"filePath": path}),
            ("edit", {"filePath": path, "oldString": OLD, "newString": NEW}),
        ),
    }[agent]


@pytest.mark.parametrize("agent", CODING_AGENTS)
async def test_the_agent_reads_and_edits_a_file_exactly(agent, tmp_path):
    project, home = tmp_path / "project", Home(tmp_path / "cluster")
    project.mkdir()
    (file := project / "sample.py").write_text(BEFORE)
    arguments, *calls = steps_of(agent, file)
    said = [*(said_by("glm", [], [call])[0] for call in calls), "The file is edited."]
    replies = {f"<turn{number}>": reply for number, reply in enumerate(said)}
    model = write_scripted_checkpoint(tmp_path / "scripted", TEMPLATE, replies)

    async with local_nodes(home, 2), Client(home) as client:
        await deploy(client, model, "node1:0,node2:1", context_tokens=AGENT_CONTEXT_TOKENS)
        (url,) = (await client.configure_api(ApiSettings(enabled=True, port=0, key=KEY))).urls
        config = CODING_AGENTS[agent](url, KEY, model.name, AGENT_CONTEXT_TOKENS)
        if config.language == "json":
            (project / "opencode.json").write_text(config.text)
        output = await run(config.text * (config.language == "sh") + arguments, project, tmp_path)
        records = (await client.api()).recent

    print(output, *(json.dumps(record.model_dump()) for record in records), sep="\n")
    assert file.read_bytes() == AFTER.encode()
    assert "The file is edited." in output
    assert [record.outcome for record in records].count("Called tools") == 2
    assert not any(record.is_error for record in records)


async def run(script, project, home):
    process = await asyncio.create_subprocess_shell(
        script,
        cwd=project,
        env={"HOME": str(home), "PATH": f"{PROGRAMS}:{os.environ['PATH']}"},
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    return (await process.communicate())[0].decode()

"""The call to macOS's prompt, with a script in the place of osascript."""

import pytest

from thunderloom.domain.problem import ThunderloomError
from thunderloom.node.macos.administrator import run_as_administrator


@pytest.fixture
def osascript(tmp_path):
    def write(body):
        path = tmp_path / "osascript"
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o700)
        return str(path)

    return write


async def test_any_name_arrives_as_one_argument(osascript, tmp_path):
    name, heard = 'Bob\'s "bridge"; $(echo no) `echo no` \\ && é', tmp_path / "heard"
    await run_as_administrator([("printf", "%s", name)], osascript(f'sh -c "$3" > {heard}'))
    assert heard.read_text() == name


@pytest.mark.parametrize(
    ("complaint", "cause"),
    [
        ("12:99: execution error: User canceled. (-128)", "The prompt was cancelled."),
        ("12:99: execution error: Not a valid port. (4)", "macOS refused: Not a valid port. (4)."),
    ],
)
async def test_a_cancelled_prompt_is_told_from_a_refusal(osascript, complaint, cause):
    with pytest.raises(ThunderloomError) as failure:
        await run_as_administrator([("true",)], osascript(f"echo '{complaint}' >&2; exit 1"))
    assert failure.value.problems[0].cause == cause

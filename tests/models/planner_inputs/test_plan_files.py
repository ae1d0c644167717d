"""Plans that are given as files."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.planner_inputs.plan_files import MAX_FILE_BYTES, parse_plan_file, read_plan

PLAN = "Zoé #2:0-9,b:10-29"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize(
    "text",
    [
        f"{PLAN}\n",
        "# For the studio\n\nZoé #2: 0 - 9\nb: 10 - 29\n",
        json.dumps({"text": "Hi", "plan": PLAN}),
        json.dumps({"plans": [{"plan": PLAN}, {"plan": "b:0-29"}]}, indent=2),
    ],
    ids=["one line", "a stage a line", "run --json", "plan --json"],
)
def test_a_file_reads_like_its_plan(tmp_path, text, encoding):
    path = tmp_path / "my plan.txt"
    path.write_text(text, encoding=encoding, newline="\r\n")
    assert str(read_plan(f"'{path}' ")) == str(read_plan(PLAN)) == PLAN


def test_auto_is_no_plan():
    assert read_plan(" Auto\n") is parse_plan_file(b"auto\r\n") is None


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a:9-0", "plan.txt: The range in 'a:9-0' runs backwards"),
        (b"{\\rtf1\\ansi a:0-9}", "Make Plain Text"),
        (b'{"plan": "a:0-9",}', "not valid JSON"),
        (b'{"plans": []}', 'no "plan"'),
        ("Zoé:0-9".encode("mac-roman"), "not UTF-8.*Save it again"),
        ("a:0-9".encode("utf-16"), "not UTF-8.*Save it again"),
        (b" " * (MAX_FILE_BYTES + 1), "over 1 MB"),
        (None, "no plan file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_says_what_is_wrong(tmp_path, content, message):
    if content:
        (tmp_path / "plan.txt").write_bytes(content)
    with pytest.raises(ThunderloomError, match=message):
        read_plan(str(tmp_path / "plan.txt"))


@given(st.sampled_from([b"", b"\xff\xfe", b'{"plan":', b"a:"]), st.binary(), st.integers(1, 50_000))
def test_any_bytes_are_a_plan_or_a_clear_error(start, piece, repeats):
    with suppress(ThunderloomError):
        parse_plan_file(start + piece * repeats)

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from thunderloom.engine.formats.calls import Tags
from thunderloom.engine.formats.chat_format import ChatFormat
from thunderloom.engine.inputs.tokenize import Prompt
from thunderloom.engine.outputs.parser import OutputParser

THINKS = Prompt([], ChatFormat(reasoning=Tags("<think>", "</think>")))


@pytest.mark.parametrize(
    ("whole", "stops", "expected"),
    [
        ("<think>\nhm</think>\n\nYes", [], ("Yes", "hm")),
        ("<think>hm END</think>Yes END no", ["END"], ("Yes ", "hm END")),
        ("Write <think> to begin", [], ("Write <think> to begin", "")),
        ("<b>Use <think></b>", [], ("<b>Use <think></b>", "")),
        ("ends with EN", ["END"], ("ends with EN", "")),
        ("a\n\nb", ["b", "\n\n"], ("a", "")),
        ("aaab", ["aab"], ("a", "")),
        ("<think>cut off</thi", [], ("", "cut off</thi")),
    ],
)
@given(cuts=st.sets(st.integers(0, 30)))
def test_where_tokens_break_the_text_makes_no_difference(whole, stops, expected, cuts):
    text = OutputParser(THINKS, "")
    text.stops = stops
    delta = [text.add(whole[a:b]) for a, b in pairwise([0, *sorted(cuts), 99])]
    delta.append(text.finish("", is_complete=False))
    assert ("".join(r.text for r in delta), "".join(r.reasoning for r in delta)) == expected

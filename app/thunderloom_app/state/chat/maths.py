"""Finds LaTeX in Markdown, between dollars or brackets, and typesets it as SVG."""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from mdit_py_plugins.dollarmath.index import math_block_dollar, math_inline_dollar
from mdit_py_plugins.texmath.index import RuleDictType, make_block_func, make_inline_func, rules

# How a formula stands in a piece of HTML until a view replaces it. Text cannot forge the tag.
FORMULA_TAG = re.compile(r"<formula( display)?>(.*?)</formula>", re.DOTALL)

_MAX_CHARACTERS = 2000
_MAX_SIDE_PX = 4000
_DOLLARS = math_inline_dollar(allow_space=False, allow_digits=False, allow_double=True)
_DISPLAY_BRACKETS: RuleDictType = {
    "name": "math_inline_double",
    "rex": re.compile(r"\\\[(.*?[\\=^_+].*?)\\\]", re.DOTALL),  # \[1\] is escaped text
    "tmpl": "",
    "tag": "\\[",
    "close": "\\]",
}
_BRACKETS = make_inline_func(rules["brackets"]["inline"][0]), make_inline_func(_DISPLAY_BRACKETS)
_BLOCKS = {
    "$$": math_block_dollar(allow_labels=False),
    "\\[": make_block_func(rules["brackets"]["block"][1]),
}


@dataclass(frozen=True)
class Typeset:
    svg: bytes
    width_px: float
    height_px: float
    ascent_px: float  # from the top to the baseline


def maths_plugin(parser: MarkdownIt) -> None:
    """A dollar beside a space or before a digit stays a price."""
    parser.inline.ruler.before("escape", "maths", _inline)
    parser.block.ruler.before("fence", "maths", _block, {"alt": ["paragraph"]})
    for name in ("math_inline", "math_inline_double", "math_block"):
        parser.add_render_rule(name, _render)


def typeset(latex: str, size_px: float, colour: str, *, is_display: bool) -> Typeset | None:
    """None if it cannot be typeset. This takes many milliseconds, and the first call far more."""
    from ziamath.config import config
    from ziamath.zmath import Latex

    config.svg2 = False  # Qt cannot draw <symbol>
    if len(latex) > _MAX_CHARACTERS:
        return None
    try:
        drawing = Latex(latex, size=size_px, color=colour, inline=not is_display)
        _, top, width, height = map(float, drawing.svgxml().attrib["viewBox"].split())
        svg = drawing.svg().encode()
    except Exception:  # the converter raises many kinds for LaTeX that it cannot read
        return None
    is_drawable = min(width, height) > 0 and max(width, height, abs(top)) < _MAX_SIDE_PX
    return Typeset(svg, width, height, -top) if is_drawable else None


def _inline(state: StateInline, silent: bool) -> bool:
    first = state.src[state.pos]
    if first == "$":  # a price does not pair with a dollar in code further on
        return "`" not in state.src[state.pos + 1 :].partition("$")[0] and _DOLLARS(state, silent)
    return first == "\\" and any(rule(state, silent) for rule in _BRACKETS)


def _block(state: StateBlock, first: int, end: int, silent: bool) -> bool:
    """A block may interrupt a paragraph, and takes no line that has text after the formula."""
    start, count, line = state.bMarks[first] + state.tShift[first], len(state.tokens), state.line
    rule = _BLOCKS.get(state.src[start : start + 2])
    if not (rule and rule(state, first, end, False)):
        return False
    is_whole = state.src[: state.eMarks[state.line - 1]].rstrip().endswith(("$$", "\\]"))
    is_whole = is_whole and "$$" not in state.tokens[-1].content
    if silent or not is_whole:
        del state.tokens[count:]
        state.line = line
    return is_whole


def _render(_: object, tokens: Sequence[Token], index: int, *__: object) -> str:
    token = tokens[index]
    kind = "" if token.type == "math_inline" else " display"
    tag = f"<formula{kind}>{html.escape(token.content.strip())}</formula>"
    return f'<p align="center">{tag}</p>' if token.type == "math_block" else tag

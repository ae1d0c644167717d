"""Finds LaTeX in Markdown, between dollars or brackets, and typesets it as SVG."""

import html
import re
from collections.abc import Callable, Sequence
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

_BlockRule = Callable[[StateBlock, int, int, bool], bool]


@dataclass(frozen=True)
class Typeset:
    svg: bytes
    width_px: float
    height_px: float
    ascent_px: float  # from the top to the baseline


def maths_plugin(parser: MarkdownIt) -> None:
    """A dollar beside a space or before a digit stays a price."""
    inline = (
        _between_dollars,
        make_inline_func(rules["brackets"]["inline"][0]),
        make_inline_func(_DISPLAY_BRACKETS),
    )
    blocks = math_block_dollar(allow_labels=False), make_block_func(rules["brackets"]["block"][1])
    for number, inline_rule in enumerate(inline):
        parser.inline.ruler.before("escape", f"maths_{number}", inline_rule)
    for number, rule in enumerate(blocks):
        parser.block.ruler.before("fence", f"maths_{number}", _whole(rule), {"alt": ["paragraph"]})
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


def _between_dollars(state: StateInline, silent: bool) -> bool:
    """A price does not pair with a dollar in code further on."""
    if state.src[state.pos] != "$" or "`" in state.src[state.pos + 1 :].partition("$")[0]:
        return False
    return _DOLLARS(state, silent)


def _whole(rule: _BlockRule) -> _BlockRule:
    """Let a block interrupt a paragraph, and not take a line that has text after the formula."""

    def checked(state: StateBlock, first: int, end: int, silent: bool) -> bool:
        count, line = len(state.tokens), state.line
        if not rule(state, first, end, False):
            return False
        last = state.line - 1
        is_whole = state.src[: state.eMarks[last]].rstrip().endswith(("$$", "\\]"))
        is_whole = is_whole and "$$" not in state.tokens[-1].content
        if silent or not is_whole:
            del state.tokens[count:]
            state.line = line
        return is_whole

    return checked


def _render(_: object, tokens: Sequence[Token], index: int, *__: object) -> str:
    token = tokens[index]
    kind = "" if token.type == "math_inline" else " display"
    tag = f"<formula{kind}>{html.escape(token.content.strip())}</formula>"
    return f'<p align="center">{tag}</p>' if token.type == "math_block" else tag

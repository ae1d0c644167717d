import re
from pathlib import Path

from tests.support import cli_reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def links(page):
    """Each relative link, as its target file and its anchor."""
    text = page.read_text(encoding="utf-8")
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        yield (page.parent / target).resolve() if target else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = [
        (page.name, target.name, anchor)
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken


def test_the_readme_lists_every_page():
    assert {target for target, _ in links(PAGES[0])} >= set(PAGES[1:])


def test_the_cli_reference_is_current():
    page = cli_reference.PAGE.read_text(encoding="utf-8")
    assert page.count("<!-- generated: ") == 2
    assert page == cli_reference.regenerate(page), "run `python -m tests.support.cli_reference`"


def test_the_architecture_page_names_real_files():
    page = (ROOT / "docs/dev/architecture.md").read_text(encoding="utf-8")
    named = re.findall(r"`([\w/]+\.py)`", page)
    assert len(named) > 20
    assert [name for name in named if not (ROOT / "agent/thunderloom" / name).exists()] == []

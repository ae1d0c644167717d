import re
from pathlib import Path

from PySide6.QtGui import QDesktopServices

from tests.app.driving import until
from thunderloom.protocol.home import Home
from thunderloom_app.views.commands import Command


def test_the_help_menu_opens_a_manual_that_needs_no_network(open_window, tmp_path, monkeypatch):
    opened = []
    monkeypatch.setattr(QDesktopServices, "openUrl", opened.append)
    open_window(Home(tmp_path), connect=False).commands[Command.MANUAL].trigger()
    first = Path(until(lambda: opened)[0].toLocalFile())
    pages = {page: page.read_text(encoding="utf-8") for page in first.parent.rglob("*.html")}
    assert "getting-started.html" in pages[first]
    for page, text in pages.items():
        assert 'src="http' not in text
        for name, anchor in re.findall(r'(?:href|src)="(?!https?:)([^"#]*)#?([^"]*)"', text):
            target = (page.parent / name).resolve() if name else page
            assert target.exists(), (page.name, name)
            assert not anchor or f'id="{anchor}"' in pages[target], (page.name, name, anchor)

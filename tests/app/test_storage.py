"""Stored preferences and exports."""

import errno
import os
from contextlib import closing

from tests.app.driving import until
from thunderloom_app.state.background import BackgroundRunner
from thunderloom_app.state.files import StoredFile, export
from thunderloom_app.state.settings.preferences import Preferences


def test_newer_preferences_are_reported_and_left_alone(qapp, tmp_path):
    path = tmp_path / "window.json"
    path.write_text('{"version": 2}')
    with closing(BackgroundRunner()) as background:
        file = StoredFile(background, path, Preferences())
        file.update(welcomed=True)
    assert file.value.welcomed
    assert file.problems
    assert path.read_text() == '{"version": 2}'


def test_an_export_has_ordinary_permissions_and_keeps_those_of_an_old_file(qapp, tmp_path):
    new, old, ordinary = (tmp_path / name for name in ("new.md", "old.md", "ordinary.md"))
    ordinary.touch()
    old.touch()
    old.chmod(0o640)
    with closing(BackgroundRunner()) as background:
        for path in (new, old):
            export(background, path, lambda: "Äpfel\r\n", print)
    assert new.read_bytes() == old.read_bytes() == "Äpfel\r\n".encode()
    assert new.stat().st_mode == ordinary.stat().st_mode
    assert old.stat().st_mode & 0o777 == 0o640


def test_an_export_to_a_full_disk_leaves_the_old_file(qapp, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    (path := tmp_path / "chat.md").write_text("Old")
    problems = []
    with closing(BackgroundRunner()) as background:
        export(background, path, lambda: "New", problems.extend)
        until(lambda: problems)
    assert "No space left" in problems[0].cause
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {"chat.md": "Old"}

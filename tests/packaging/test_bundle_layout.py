import plistlib
import subprocess
import sys

from thunderloom import __version__
from thunderloom.protocol.bundle import BUILD_KEY, Bundle, command_path


def test_outside_a_bundle_the_command_is_the_installed_script():
    assert Bundle.running() is None
    assert subprocess.check_output([command_path(), "--version"], text=True) == f"{__version__}\n"


def test_inside_a_bundle_the_command_is_its_launcher(tmp_path, monkeypatch):
    bundle = Bundle(tmp_path / "Renamed copy.app")
    monkeypatch.setattr(sys, "prefix", str(bundle.python))
    assert Bundle.running() == bundle
    assert command_path() == bundle.launcher


def test_the_build_is_read_afresh_and_is_unknown_in_a_half_copied_bundle(tmp_path):
    bundle = Bundle(tmp_path / "Thunderloom.app")
    assert bundle.build() is None
    bundle.info_file.parent.mkdir(parents=True)
    whole = plistlib.dumps({BUILD_KEY: "second"})
    for cut in (0, len(whole) // 2):
        bundle.info_file.write_bytes(whole[:cut])
        assert bundle.build() is None
    bundle.info_file.write_bytes(whole)
    assert bundle.build() == "second"

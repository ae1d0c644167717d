"""`make check-app`: the checker, against broken copies of what `make app` built."""

import subprocess

import pytest

from bundler import checks
from bundler.shell import remove
from bundler.target import MACOS_26, VARIANTS, Target
from tests.packaging.damage import DAMAGE, linked_copy
from thunderloom.protocol.bundle import Bundle


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_archive_unpacks_to_a_bundle_that_passes(variant, tmp_path):
    archive = Target("osx-arm64", VARIANTS[variant]).package(".zip")
    subprocess.run(["unzip", "-q", archive, "-d", tmp_path], check=True)
    faults = checks.find_faults(Bundle(tmp_path / "Thunderloom.app"))
    assert faults == {name: [] for name in checks.FOR_MAC}
    remove([tmp_path])


@pytest.mark.parametrize(("name", "words", "damage"), DAMAGE)
def test_damage_to_the_real_bundle_is_named(name, words, damage, tmp_path):
    bundle = linked_copy(Target("osx-arm64", MACOS_26).bundle, tmp_path)
    damage(bundle)
    assert words in "\n".join(checks.find_faults(bundle, {name: checks.FOR_MAC[name]})[name])
    remove([tmp_path])

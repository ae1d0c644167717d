"""The checker passes a whole bundle, and each of its checks fails a broken one."""

import re

import pytest

from bundler import checks, macho
from bundler.target import BuildError
from tests.packaging.damage import DAMAGE, linked_copy, put
from tests.packaging.miniature import write_miniature
from thunderloom.protocol.bundle import Bundle


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return write_miniature(Bundle(tmp_path_factory.mktemp("whole") / "Thunderloom.app"))


@pytest.fixture
def bundle(whole, tmp_path):
    return linked_copy(whole, tmp_path)


def test_a_whole_bundle_passes(bundle):
    assert checks.find_faults(bundle) == {name: [] for name in checks.FOR_MAC}


@pytest.mark.parametrize(("name", "words", "damage"), DAMAGE)
def test_damage_is_named_and_stops_the_build(bundle, name, words, damage, capsys):
    damage(bundle)
    with pytest.raises(BuildError, match="not fit to ship"):
        checks.check(bundle)
    faults = re.search(rf"FAIL {name}\n((?: {{7}}.*\n)+)", capsys.readouterr().out)
    assert words in faults[1]


def test_every_check_is_shown_to_fail():
    assert {case.values[0] for case in DAMAGE} == set(checks.FOR_MAC)


def test_names_that_a_mac_would_confuse_are_refused(bundle):
    if (bundle.path / "CONTENTS").exists():
        pytest.skip("this disk cannot hold both names")
    put("mlx/Utils.py", b"", bundle)
    assert "differ only in case" in checks.find_faults(bundle)["links and names"][0]


def test_a_stapled_ticket_leaves_the_seal_whole(bundle):
    put("Contents/CodeResources", b"s8ch", bundle)
    assert checks.find_faults(bundle)["the seal"] == []


def test_thinning_keeps_the_arm_code_and_its_signature(tmp_path):
    bundle = write_miniature(Bundle(tmp_path / "Thunderloom.app"))
    [library] = bundle.path.rglob("libjaccl.dylib")
    arm = macho.arm64_code(library).read()
    assert len(arm) < library.stat().st_size
    macho.thin(bundle.path)
    assert library.read_bytes() == arm
    assert checks.find_faults(bundle)["signatures"] == []


def test_a_folder_that_is_no_app_fails_without_a_crash(tmp_path):
    faults = checks.find_faults(Bundle(tmp_path / "Missing.app"))
    assert faults["arm64 code"] == ["Contents/MacOS/Thunderloom has no arm64 code for macOS."]

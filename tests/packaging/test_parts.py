"""The steps of a build that need no download."""

import json
import plistlib
import stat
import struct
from pathlib import Path
from zipfile import ZipFile

import pytest
from PySide6.QtGui import QImage

from bundler import licences, qt
from bundler.apple import AppleTools
from bundler.archive import write_archive
from bundler.icon import icns
from bundler.shell import files_in
from bundler.target import BuildError, site_packages
from tests.packaging.miniature import mach_o_file, write_miniature
from thunderloom.protocol.bundle import Bundle

DEVELOPER = "Developer ID Application: A Person (ABCDE12345)"


@pytest.fixture
def bundle(tmp_path):
    return write_miniature(Bundle(tmp_path / "Thunderloom.app"))


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def test_the_archive_keeps_links_and_run_bits(bundle, tmp_path):
    bundle.info_file.chmod(0o600)
    write_archive(bundle, tmp_path / "app.zip")
    with ZipFile(tmp_path / "app.zip") as archive:
        modes = {tmp_path / each.filename: each.external_attr >> 16 for each in archive.filelist}
        target = archive.read(str(bundle.interpreter.relative_to(tmp_path)))
    assert list(modes) == files_in(bundle.path)
    assert stat.S_ISLNK(modes[bundle.interpreter])
    assert target == b"../../../MacOS/Thunderloom"
    assert stat.filemode(modes[bundle.launcher]) == "-rwxr-xr-x"
    assert stat.filemode(modes[bundle.info_file]) == "-rw-r--r--"


def test_the_icon_is_drawn_at_each_size_up_to_1024():
    data, at, widths = icns(), 8, set()
    assert struct.unpack_from(">4sI", data) == (b"icns", len(data))
    while at < len(data):
        (size,) = struct.unpack_from(">4xI", data, at)
        image = QImage.fromData(data[at + 8 : at + size])
        assert image.pixelColor(0, 0).alpha() == 0
        assert image.pixelColor(image.rect().center()).alpha() == 255
        widths.add(image.width())
        at += size
    assert widths == {32, 64, 128, 256, 512, 1024}


def test_pruning_keeps_what_the_window_imports_and_mends_its_frameworks(tmp_path):
    framework = "Qt/lib/QtWidgets.framework"
    kept = ["QtWidgets.abi3.so", "Qt/lib/libQt6Svg.so.6", "Qt/plugins/platforms/libqcocoa.dylib"]
    kept += [f"{framework}/Versions/A/QtWidgets", f"{framework}/Versions/A/Resources/Info.plist"]
    dropped = ["QtQuick.abi3.so", "Qt/lib/libQt6SvgWidgets.so.6", "Designer.app/Contents/x.py"]
    pyside = tmp_path / "PySide6"
    write(pyside, dict.fromkeys([*kept, *dropped, f"{framework}/Resources/Info.plist"], b"code"))
    qt.prune(tmp_path)
    left = [str(path.relative_to(pyside)) for path in files_in(pyside) if not path.is_symlink()]
    assert sorted(left) == sorted(kept)
    assert not (pyside / "Designer.app").exists()
    assert (pyside / framework / "QtWidgets").read_bytes() == b"code"


def test_every_package_has_its_licence_or_the_build_stops(tmp_path):
    def wheel(name, fields="", **texts):
        metadata = f"Name: {name}\nVersion: 1.0\n{fields}".encode()
        write(tmp_path / f"{name}-1.0.dist-info", {"METADATA": metadata, **texts})

    wheel("own", COPYING=b"Its own words.")
    wheel("named", "License-Expression: Apache-2.0")
    wheel("PySide6_Essentials")
    text = licences.gather(tmp_path, [])
    for words in ("own 1.0", "Its own words.", "Apache License", "GNU LESSER GENERAL PUBLIC"):
        assert words in text
    wheel("silent", "License-Expression: MIT")
    with pytest.raises(BuildError, match="silent comes with no licence text"):
        licences.gather(tmp_path, [])


class Mac:
    """Stands in for Apple's tools, and keeps what they were asked."""

    def __init__(self, verdict="Accepted"):
        self.commands, self.entitlements, self.shown = [], None, None
        self._verdict = verdict

    def __call__(self, *command):
        self.commands.append(command)
        if "--entitlements" in command:
            self.entitlements = plistlib.loads(command[-2].read_bytes())
        if "-srcfolder" in command:
            self.shown = Path(command[command.index("-srcfolder") + 1], "Applications").readlink()
        return json.dumps({"id": "7", "status": self._verdict}) if "submit" in command else "Why."

    def steps(self):
        return [
            each[2] if "notarytool" in each else f"{each[0]} {each[1]}" for each in self.commands
        ]


def test_with_an_identity_libraries_are_signed_first_and_both_packages_are_stapled(bundle):
    write(site_packages(bundle), {"QtCore.framework/Versions/A/QtCore": mach_o_file()})
    tools, image = AppleTools(DEVELOPER, "profile", mac := Mac()), Path("app.dmg")
    tools.seal(bundle)
    tools.notarise_app(bundle)
    tools.write_disk_image(bundle, image)

    libraries, app = mac.commands[:2]
    assert {each.name for each in libraries if isinstance(each, Path)} == {
        *("QtCore.framework", "core.cpython-312-darwin.so"),
        *("libjaccl.dylib", "libmlx.dylib", "libpython3.12.dylib"),
    }
    assert {DEVELOPER, "--timestamp", "runtime"} <= set(libraries) & set(app)
    assert app[-1] == bundle.path
    assert mac.entitlements["com.apple.security.cs.disable-library-validation"]
    assert [each[-1] for each in mac.commands if "staple" in each] == [bundle.path, image]
    assert mac.steps()[-4:] == ["hdiutil create", "codesign --force", "submit", "xcrun stapler"]
    assert mac.shown == Path("/Applications")


def test_without_an_identity_nothing_goes_to_apple(bundle):
    tools = AppleTools(run=(mac := Mac()))
    tools.seal(bundle)
    tools.notarise_app(bundle)
    tools.write_disk_image(bundle, Path("app.dmg"))
    assert mac.commands[0] == ("codesign", "--force", "--sign", "-", bundle.path)
    assert [each[0] for each in mac.commands] == ["codesign", "codesign", "ditto", "hdiutil"]


def test_a_refusal_stops_the_build_with_the_notary_log(bundle):
    with pytest.raises(BuildError, match=r"did not notarise Thunderloom\.app:\nWhy\."):
        AppleTools(DEVELOPER, "profile", mac := Mac("Invalid")).notarise_app(bundle)
    assert mac.steps()[-1] == "log"

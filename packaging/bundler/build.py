"""From nothing to a checked bundle and its packages."""

import sys
from pathlib import Path

from bundler import archive, checks
from bundler.apple import AppleTools
from bundler.assembly import assemble
from bundler.shell import remove
from bundler.target import ROOT, BuildError, Target
from thunderloom.protocol.bundle import Bundle


def build(target: Target, apple: AppleTools) -> None:
    print(f"Building {target.bundle.path.relative_to(ROOT)} ({target.name})", flush=True)
    zip_file, image = target.package(".zip"), target.package(".dmg")
    remove([zip_file, image])  # or a failed build would leave an earlier one's to be shipped
    bundle = assemble(target)
    if target.is_mac:
        _seal(bundle, apple)
    checks.check(bundle, checks.FOR_MAC if target.is_mac else checks.FOR_LINUX)
    if sys.platform == "darwin":
        apple.notarise_app(bundle)
        apple.write_disk_image(bundle, image)
        _announce(image)
    archive.write_archive(bundle, zip_file)
    _announce(zip_file)


def _seal(bundle: Bundle, apple: AppleTools) -> None:
    if sys.platform == "darwin":
        apple.seal(bundle)
    else:
        import apple_platform  # rcodesign, which is never given a key

        apple_platform.sign(bundle.path, shallow=True)


def _announce(package: Path) -> None:
    size_bytes = package.stat().st_size
    print(f"  {package.relative_to(ROOT)}: {size_bytes / 1e6:.0f} MB", flush=True)
    if size_bytes >= archive.MAX_BYTES:
        raise BuildError(f"{package.name} must stay under {archive.MAX_BYTES / 1e6:.0f} MB.")

"""A stand-in for Thunderloom.app: its layout, around a Python that borrows this one's packages."""

import plistlib
import sys
import venv
from pathlib import Path

from thunderloom.protocol.bundle import BUILD_KEY, Bundle


def make_bundle(path, build):
    bundle = Bundle(path)
    venv.create(bundle.python, symlinks=True)
    (packages,) = bundle.python.glob("lib/python*/site-packages")
    borrowed = [folder for folder in sys.path if Path(folder).is_absolute()]
    (packages / "borrowed.pth").write_text("\n".join(borrowed))
    bundle.launcher.parent.mkdir()
    bundle.launcher.touch()
    bundle.info_file.write_bytes(plistlib.dumps({BUILD_KEY: build}))
    return bundle

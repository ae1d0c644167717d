"""`make tour`: screenshots of every screen, sheet and state at 1100 by 700, light and dark."""

import argparse
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="where to save the screenshots")
parser.add_argument("--scale", default="1")
parser.add_argument("--only", default="", help="run only the scenarios that match this regex")
parser.add_argument("--docs", type=Path, help="also copy the manual's pictures here")
options = parser.parse_args()

os.environ |= {"QT_SCALE_FACTOR": options.scale, "THUNDERLOOM_HOST": "127.0.0.1"}
os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
os.environ["OPENBLAS_NUM_THREADS"] = "1"

from tests.tour.camera import Camera  # noqa: E402
from tests.tour.walks import IN_THE_MANUAL, WALKS  # noqa: E402
from thunderloom_app.main import Application  # noqa: E402

application, camera = Application(), Camera(options.folder)
for walk in WALKS:
    if re.search(options.only, walk.__name__):
        with tempfile.TemporaryDirectory(prefix="tour-") as folder:
            for name, widget in walk(Path(folder)):
                camera.take(name, widget)
for name, picture in IN_THE_MANUAL.items() if options.docs else ():
    shutil.copy(options.folder / picture, options.docs / name)
print(f"{camera.count} screenshots are in {options.folder}, with {len(camera.flaws)} flaws.")
sys.exit(bool(camera.flaws))

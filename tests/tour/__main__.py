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

from tests.tour.scenarios import MANUAL_IMAGES, SCENARIOS  # noqa: E402
from tests.tour.screenshots import Screenshots  # noqa: E402
from thunderloom_app.main import Application  # noqa: E402

application, screenshots = Application(), Screenshots(options.folder)
for scenario in SCENARIOS:
    if re.search(options.only, scenario.__name__):
        with tempfile.TemporaryDirectory(prefix="tour-") as folder:
            for name, widget in scenario(Path(folder)):
                screenshots.take(name, widget)
for name, picture in MANUAL_IMAGES.items() if options.docs else ():
    shutil.copy(options.folder / picture, options.docs / name)
print(
    f"{screenshots.count} screenshots are in {options.folder}, with {len(screenshots.flaws)} flaws."
)
sys.exit(bool(screenshots.flaws))

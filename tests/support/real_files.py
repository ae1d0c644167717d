"""Other people's files, which tests also use when THUNDERLOOM_REAL_FILES names their folder."""

import os
from pathlib import Path


def real_files(pattern):
    folder = os.environ.get("THUNDERLOOM_REAL_FILES")
    return sorted(Path(folder).glob(pattern)) if folder else []

"""Compiles the Python files of a bundle. The bundle's version of Python runs this as a script.

Nothing may be written in a sealed bundle, and unpacking one changes its file times, so the results
are never checked against their source. They are cached, since the variants share nearly all files.
"""

import hashlib
import re
import shutil
import sys
from importlib.util import MAGIC_NUMBER, cache_from_source
from pathlib import Path
from py_compile import PycInvalidationMode, compile

_NEEDS_TORCH = re.compile(
    r"transformers/models/(?!auto/)\w+/(modeling|modular|\w+_processing(?!_pil_))_"
)


def main(cache: Path, bundle: Path, *folders: Path) -> None:
    cache.mkdir(exist_ok=True)
    for source in (path for folder in folders for path in folder.rglob("*.py")):
        name = str(source.relative_to(bundle))
        if _NEEDS_TORCH.search(name):
            continue
        key = hashlib.sha256(MAGIC_NUMBER + name.encode() + source.read_bytes())
        kept = cache / key.hexdigest()
        if not kept.exists():
            unchecked = PycInvalidationMode.UNCHECKED_HASH
            compile(str(source), str(kept), name, doraise=True, invalidation_mode=unchecked)
        compiled = Path(cache_from_source(source))
        compiled.parent.mkdir(exist_ok=True)
        shutil.copyfile(kept, compiled)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

"""The zip file of a bundle, with its links and run bits, as Finder unpacks it."""

import shutil
import stat
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from bundler.shell import files_in
from thunderloom.protocol.bundle import Bundle

MAX_BYTES = 300_000_000


def write_archive(bundle: Bundle, destination: Path) -> None:
    built = ZipInfo.from_file(bundle.info_file).date_time
    with ZipFile(destination, "w") as archive:
        for path in files_in(bundle.path):
            entry = ZipInfo(path.relative_to(bundle.path.parent).as_posix(), built)
            entry.external_attr = _mode(path) << 16
            if path.is_symlink():
                archive.writestr(entry, str(path.readlink()))
                continue
            entry.compress_type = ZIP_DEFLATED
            with path.open("rb") as file, archive.open(entry, "w") as packed:
                shutil.copyfileobj(file, packed, 1 << 20)


def _mode(path: Path) -> int:
    """Every user of the Mac can read it, whatever the builder's umask."""
    mode = path.lstat().st_mode
    return stat.S_IFMT(mode) | (0o755 if mode & stat.S_IXUSR else 0o644)

"""Checking that the app's location is permanent enough for whatever outlives it."""

import os

from thunderloom.domain.problem import ThunderloomError
from thunderloom.protocol.bundle import Bundle


def is_temporary_location(bundle: Bundle | None) -> bool:
    """macOS runs a downloaded app from a temporary copy until it is moved (app translocation)."""
    return bool(bundle and ("AppTranslocation" in bundle.path.parts or _is_on_disk_image(bundle)))


def require_permanent_location(bundle: Bundle | None) -> None:
    if is_temporary_location(bundle):
        raise ThunderloomError.of(
            "input",
            "Thunderloom runs from a download or a disk image, so its location is temporary.",
            "Drag it to Applications, and open it from there.",
        )


def _is_on_disk_image(bundle: Bundle) -> bool:
    is_mounted = bundle.path.is_relative_to("/Volumes") and bundle.path.exists()
    return is_mounted and bool(os.statvfs(bundle.path).f_flag & os.ST_RDONLY)

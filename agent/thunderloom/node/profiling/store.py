"""This node's cache of profiles, one file each. An unreadable file is a cache miss."""

import hashlib
import logging
from contextlib import suppress
from pathlib import Path
from typing import Literal

from thunderloom.domain.base import Frozen
from thunderloom.domain.node import DevicePin, Versions
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.profile import Profile
from thunderloom.domain.speed import NodeSpeed
from thunderloom.protocol.stored import read_stored, write_stored

MAX_PROFILES = 32

_log = logging.getLogger(__name__)


class ComputeSetup(Frozen):
    """What a node's speed depends on, whatever the model."""

    chip: str | None
    device: DevicePin
    blas_threads: str | None
    versions: Versions


class ProfileKey(Frozen):
    """The cache key of a profile."""

    rig: ComputeSetup
    fingerprint: str  # of the model, its quantisation included
    dtype: str
    context_tokens: int


class _Stored(Frozen):
    version: Literal[1] = 1
    subject: ProfileKey
    profile: Profile


class ProfileStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        found = filter(None, map(_read, folder.glob("*.json")))
        by_age = sorted(found, key=lambda stored: stored.profile.measured_s)
        self._profiles = {stored.subject: stored.profile for stored in by_age}

    def find(self, subject: ProfileKey) -> Profile | None:
        return self._profiles.get(subject)

    def speeds(self, rig: ComputeSetup) -> dict[str, NodeSpeed]:
        """This setup's speeds by model fingerprint, the latest last."""
        speeds: dict[str, NodeSpeed] = {}
        for subject, profile in self._profiles.items():
            if subject.rig == rig:
                speeds.pop(subject.fingerprint, None)
                speeds[subject.fingerprint] = profile.speed
        return speeds

    def save(self, subject: ProfileKey, profile: Profile) -> None:
        """Cache a profile. If it cannot be written, it is still kept in memory."""
        others = [item for item in self._profiles.items() if item[0] != subject]
        self._profiles = dict([*others, (subject, profile)][-MAX_PROFILES:])
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_stored(self._path(subject), _Stored(subject=subject, profile=profile))
            for stale in set(self._folder.glob("*.json")) - set(map(self._path, self._profiles)):
                stale.unlink()
        except OSError as error:
            _log.warning("A profile could not be saved: %s", error)

    def _path(self, subject: ProfileKey) -> Path:
        digest = hashlib.sha256(subject.model_dump_json().encode()).hexdigest()
        return self._folder / f"{digest[:24]}.json"


def _read(path: Path) -> _Stored | None:
    with suppress(ThunderloomError):
        return read_stored(path, _Stored)
    return None

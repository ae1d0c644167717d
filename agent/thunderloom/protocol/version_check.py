"""The rule that two processes talk only if they run the same versions.

Messages change between releases, and an unknown field would be dropped in silence. So each request
and response between agents carries its sender's versions in a header, which the receiver checks
before it reads anything else. Every release must keep that header as it is.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from packaging.version import Version

from thunderloom import __version__
from thunderloom.domain.node import Versions
from thunderloom.domain.problem import Problem, ThunderloomError

VERSIONS_HEADER = "Thunderloom-Versions"


class VersionMismatchError(ThunderloomError):
    """The other process runs another version of Thunderloom, MLX or mlx-lm."""


@dataclass(frozen=True)
class VersionCheck:
    """This agent's side of the check against one other Mac. The names are for the message."""

    own: Versions
    own_name: str
    other_name: str

    @property
    def headers(self) -> dict[str, str]:
        return {VERSIONS_HEADER: self.own.model_dump_json()}

    def mismatch(self, headers: Mapping[str, str]) -> Problem | None:
        """Why the Mac that sent these headers is refused, or None if it matches."""
        try:
            other = Versions.model_validate_json(headers.get(VERSIONS_HEADER, ""))
            other_release = Version(other.thunderloom)
        except ValueError:
            return self._update(self.other_name, "an older version")
        own_release = Version(self.own.thunderloom)
        if other_release != own_release:
            outdated = self.other_name if other_release < own_release else self.own_name
            return self._update(outdated, str(other_release))
        libraries = ("MLX", self.own.mlx, other.mlx), ("mlx-lm", self.own.mlx_lm, other.mlx_lm)
        for library, own_version, other_version in libraries:
            if own_version and other_version and own_version != other_version:
                fix = f"Reinstall Thunderloom on both, which restores the {library} that it needs."
                return self._problem(library, own_version, other_version, fix)
        return None

    def _update(self, outdated: str, other_release: str) -> Problem:
        fix = f"Update Thunderloom on {outdated}."
        return self._problem("Thunderloom", self.own.thunderloom, other_release, fix)

    def _problem(self, program: str, own_version: str, other_version: str, fix: str) -> Problem:
        cause = (
            f"{self.own_name} runs {program} {own_version}, and {self.other_name} runs "
            f"{other_version}. All Macs in a cluster need the same version."
        )
        return Problem(code="input", cause=cause, fix=fix)


def local_mismatch(agent_release: str) -> VersionMismatchError:
    """The error for a client that finds this Mac's agent to be of another release."""
    cause = f"This is Thunderloom {__version__}, but the agent on this Mac runs {agent_release}."
    if Version(agent_release) < Version(__version__):
        fix = (
            "Open the app, or run `thunderloom agent --stop` and start the agent again. "
            "Its deployments come back."
        )
    else:
        fix = "Update this copy of Thunderloom. If you just did, restart this program."
    return VersionMismatchError.of("input", cause, fix)

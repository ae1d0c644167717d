"""What only a Mac can do: sign with an identity, notarise, and make a disk image."""

import json
import plistlib
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bundler import macho, shell
from bundler.target import BuildError
from thunderloom.protocol.bundle import Bundle

# ctypes makes its callbacks in writable memory, and MLX loads the CPU kernels that it compiles.
_ENTITLEMENTS = {
    "com.apple.security.cs.allow-unsigned-executable-memory": True,
    "com.apple.security.cs.disable-library-validation": True,
}


@dataclass(frozen=True)
class AppleTools:
    identity: str | None = None  # a Developer ID in the keychain; None signs ad hoc
    notary_profile: str | None = None  # as saved by `xcrun notarytool store-credentials`
    run: Callable[..., str] = shell.run

    def seal(self, bundle: Bundle) -> None:
        """Ad hoc, the libraries keep their makers' signatures. The notary wants them to be ours."""
        if self.identity:
            libraries = (path for path in macho.binaries(bundle.path) if path != bundle.launcher)
            self._sign("--options", "runtime", *map(_signable, libraries))
            with tempfile.TemporaryDirectory() as scratch:
                entitlements = Path(scratch, "entitlements.plist")
                entitlements.write_bytes(plistlib.dumps(_ENTITLEMENTS))
                self._sign("--options", "runtime", "--entitlements", entitlements, bundle.path)
        else:
            self._sign(bundle.path)
        self.run("codesign", "--verify", "--deep", "--strict", bundle.path)

    def notarise_app(self, bundle: Bundle) -> None:
        if self.notary_profile:
            with tempfile.TemporaryDirectory() as scratch:
                upload = Path(scratch, "Thunderloom.zip")
                self.run("ditto", "-c", "-k", "--keepParent", bundle.path, upload)
                self._notarise(upload, staple_to=bundle.path)

    def write_disk_image(self, bundle: Bundle, image: Path) -> None:
        """It shows the app beside a link to Applications, to drag it to."""
        with tempfile.TemporaryDirectory() as shown:
            self.run("ditto", bundle.path, Path(shown, bundle.path.name))
            Path(shown, "Applications").symlink_to("/Applications")
            self.run(
                *("hdiutil", "create", "-volname", "Thunderloom", "-srcfolder", shown),
                *("-fs", "HFS+", "-format", "ULFO", "-ov", image),
            )
        if self.identity:
            self._sign(image)
        if self.notary_profile:
            self._notarise(image, staple_to=image)

    def _sign(self, *arguments: str | Path) -> None:
        signer = ("--timestamp", "--sign", self.identity) if self.identity else ("--sign", "-")
        self.run("codesign", "--force", *signer, *arguments)

    def _notarise(self, upload: Path, staple_to: Path) -> None:
        """`notarytool` exits with 0 even when Apple refuses."""
        profile = ("--keychain-profile", self.notary_profile)
        submit = ("xcrun", "notarytool", "submit", upload, *profile)
        answer = json.loads(self.run(*submit, "--wait", "--timeout=1h", "--output-format", "json"))
        if answer["status"] != "Accepted":
            log = self.run("xcrun", "notarytool", "log", answer["id"], *profile)
            raise BuildError(f"Apple did not notarise {staple_to.name}:\n{log}")
        self.run("xcrun", "stapler", "staple", staple_to)


def _signable(library: Path) -> Path:
    """A framework is signed as a whole."""
    return next((folder for folder in library.parents if folder.suffix == ".framework"), library)

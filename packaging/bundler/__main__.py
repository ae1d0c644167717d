"""`python -m bundler`, which the Makefile runs with the build's tools on its path."""

import argparse
import os
import sys
from pathlib import Path

from bundler import checks, cpython
from bundler.apple import AppleTools
from bundler.build import build
from bundler.target import VARIANTS, BuildError, Platform, Target, this_platform
from thunderloom.protocol.bundle import Bundle


def main() -> None:
    parser = argparse.ArgumentParser(prog="bundler")
    commands = parser.add_subparsers(dest="command", required=True)
    building = commands.add_parser("build", help="build and pack the app")
    building.add_argument("variants", nargs="+", choices=VARIANTS)
    building.add_argument("--linux", action="store_true", help="the same layout, to test here")
    building.add_argument("--identity", help="the Developer ID to sign with")
    building.add_argument("--notary-profile", help="the keychain profile to notarise with")
    commands.add_parser("check", help="check a built app").add_argument("app", type=Path)
    commands.add_parser("pin", help="choose the bundle's Python afresh")
    arguments = parser.parse_args()

    if arguments.command == "pin":
        cpython.pin_afresh()
    elif arguments.command == "check":
        checks.check(Bundle(arguments.app))
    else:
        apple = AppleTools(arguments.identity or None, arguments.notary_profile or None)
        platform: Platform = "linux-64" if arguments.linux else "osx-arm64"
        _refuse_the_impossible(apple, platform)
        os.umask(0o022)  # every user of a Mac must be able to read the app
        for name in arguments.variants:
            build(Target(platform, VARIANTS[name]), apple)


def _refuse_the_impossible(apple: AppleTools, platform: Platform) -> None:
    is_on_mac = this_platform() == "osx-arm64"
    if is_on_mac and platform == "linux-64":
        raise BuildError("The Linux bundle is built on Linux. Here, run `make app`.")
    if apple.identity and not is_on_mac:
        raise BuildError("Signing with an identity needs a Mac. Leave it out to sign ad hoc.")
    if apple.notary_profile and not apple.identity:
        raise BuildError("Apple notarises only what a Developer ID has signed. Give IDENTITY too.")


if __name__ == "__main__":
    try:
        main()
    except BuildError as error:
        sys.exit(str(error))

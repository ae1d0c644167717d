"""Info.plist."""

import plistlib

from bundler.target import Variant
from thunderloom import __version__
from thunderloom.node.network.discovery import SERVICE
from thunderloom.protocol.bundle import BUILD_KEY, IDENTIFIER, Bundle

ICON = "Thunderloom.icns"
BONJOUR_SERVICE = SERVICE.removesuffix(".local.")


def write_info(bundle: Bundle, variant: Variant, build: str) -> None:
    info = {
        "CFBundleDevelopmentRegion": "en",
        "CFBundleExecutable": bundle.launcher.name,
        "CFBundleIconFile": ICON,
        "CFBundleIdentifier": IDENTIFIER,
        "CFBundleInfoDictionaryVersion": "6.0",
        "CFBundleName": "Thunderloom",
        "CFBundlePackageType": "APPL",
        "CFBundleShortVersionString": __version__,
        "CFBundleVersion": __version__,
        "LSApplicationCategoryType": "public.app-category.developer-tools",
        "LSMinimumSystemVersion": variant.minimum_os,
        "NSBonjourServices": [BONJOUR_SERVICE],
        "NSHighResolutionCapable": True,
        "NSHumanReadableCopyright": "Free software under Apache-2.0.",
        "NSLocalNetworkUsageDescription": (
            "Thunderloom finds your other Macs, and runs language models across them."
        ),
        "NSPrincipalClass": "NSApplication",
        "NSRemovableVolumesUsageDescription": "Thunderloom can keep models on an external drive.",
        BUILD_KEY: f"{variant.name}-{build}",
    }
    bundle.info_file.write_bytes(plistlib.dumps(info))

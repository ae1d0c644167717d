"""Imports mlx-vlm, which needs the real transformers, in a process that may have the stub."""

import sys
from importlib import import_module
from types import ModuleType


def import_vlm_utils() -> ModuleType:
    stub = sys.modules.get("transformers")
    if stub and stub.__spec__ is None:
        for name in [name for name in sys.modules if name.split(".")[0] == "transformers"]:
            del sys.modules[name]
    return import_module("mlx_vlm.utils")

"""Replaces MLX's slow BLAS on Linux CPU nodes. This must run before MLX is imported."""

import ctypes
import sys


def load_openblas() -> bool:
    """MLX's Linux wheel bundles reference BLAS, which OpenBLAS overrides if it is loaded first.

    On macOS, MLX already uses Accelerate.
    """
    if sys.platform != "linux":
        return False
    try:
        ctypes.CDLL("libopenblas.so.0", ctypes.RTLD_GLOBAL)
    except OSError:
        return False
    return True

"""Each of these fails once its patch is no longer needed."""

import sys
from pathlib import Path

import mlx.core as mx
import pytest
from mlx_lm import tokenizer_utils


def test_mlx_lm_still_imports_transformers_at_start():
    assert tokenizer_utils.AutoTokenizer.__module__.startswith("transformers.")


@pytest.mark.skipif(sys.platform != "linux", reason="on macOS, MLX uses Accelerate")
def test_mlx_still_bundles_reference_blas_on_linux():
    assert list(Path(mx.__file__).parents[1].glob("mlx*.libs/libblas*"))

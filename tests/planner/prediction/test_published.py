"""The predictor against other people's measurements, which tests/support/published.py credits."""

import pytest

from tests.support.published import (
    GEERLING,
    ROWS,
    decode_error,
    median_and_worst,
    predict,
    prefill_error,
)


def test_decode_is_near_the_published_figures():
    median, worst = median_and_worst(map(decode_error, ROWS))
    assert median < 0.05
    assert worst < 0.15


def test_prefill_is_near_the_published_figures():
    median, worst = median_and_worst(map(prefill_error, ROWS))
    assert median < 0.05
    assert worst < 0.4


@pytest.mark.parametrize("row", GEERLING, ids=lambda row: f"{row.macs} Macs")
def test_the_fast_synchronisation_estimate_is_near_the_published_figures(row):
    assert predict(row).hopeful_decode_tokens_per_second == pytest.approx(row.decode, rel=0.2)

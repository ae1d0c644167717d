"""The predictor against other people's measurements, which tests/support/published.py credits."""

import pytest

from tests.support.published import (
    GEERLING,
    OTHERS,
    ROWS,
    decode_error,
    median_and_worst,
    predict,
    prefill_error,
)
from thunderloom.domain.tuning import Tuning


def test_decode_is_near_the_published_figures():
    median, worst = median_and_worst(map(decode_error, ROWS))
    assert median < 0.05
    assert worst < 0.15


def test_prefill_is_near_the_published_figures():
    median, worst = median_and_worst(map(prefill_error, ROWS))
    assert median < 0.05
    assert worst < 0.4


def test_other_chips_and_newer_models_are_near_their_published_figures():
    median, worst = median_and_worst(map(decode_error, OTHERS))
    assert median < 0.1
    assert worst < 0.2
    assert all(abs(prefill_error(row)) < 0.3 for row in OTHERS if row.prefill)


def test_automatic_chunks_keep_a_long_prefill_with_latent_attention_near_its_figure():
    (row,) = (row for row in OTHERS if row.context == 50_000)
    rate = predict(row, Tuning(), context_tokens=row.context).prefill_tokens_per_second
    assert rate == pytest.approx(row.prefill, rel=0.15)


@pytest.mark.parametrize("row", GEERLING, ids=lambda row: f"{row.macs} Macs")
def test_the_fast_synchronisation_estimate_is_near_the_published_figures(row):
    assert predict(row).hopeful_decode_tokens_per_second == pytest.approx(row.decode, rel=0.2)

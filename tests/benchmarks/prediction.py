"""The error tables of docs/dev/benchmarks.md: `python -m tests.benchmarks.prediction`."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import numpy as np

from tests.support.published import (
    GEERLING,
    ROWS,
    decode_error,
    median_and_worst,
    predict,
    prefill_error,
)
from thunderloom.planner.prediction import link_costs, node_rates

FITTED = [
    (node_rates, "BANDWIDTH_REACHED"),
    (node_rates, "KERNEL_MS"),
    (node_rates, "TWO_DIE_KERNEL_MS"),
    (link_costs, "HANDOVER_MS"),
]


@contextmanager
def using(values):
    with ExitStack() as stack:
        for (module, name), value in zip(FITTED, values, strict=True):
            stack.enter_context(patch.object(module, name, value))
        yield


def errors(rows, values):
    with using(values):
        return np.array([decode_error(row) for row in rows])


def fit(rows):
    """Gauss-Newton. With no row for a chip of one die, its kernels cost what two dies' do."""
    values = np.array([1, 0.004, 0.004, 1])
    for _ in range(5):
        now = errors(rows, values)
        slopes = [(errors(rows, values + nudge) - now) / 0.01 for nudge in np.diag(values / 100)]
        values *= 1 - np.linalg.lstsq(np.transpose(slopes), now, rcond=None)[0]
    if all(row.chip.endswith("Ultra") for row in rows):
        values[1] = values[2]
    return values


def main():
    print("Best fit:", dict(zip((name for _, name in FITTED), fit(ROWS).round(4), strict=True)))
    held_out = {}
    for model in dict.fromkeys(row.model for row in ROWS):
        own, others = ([row for row in ROWS if (row.model == model) == wanted] for wanted in (1, 0))
        held_out |= zip(own, errors(own, fit(others)), strict=True)
    for row in ROWS:
        plan = "one Mac" if row.macs == 1 else f"{row.split}, {row.macs}"
        print(
            f"| {row.model} | {row.bits} | {row.context:,} | {plan} | {row.decode} "
            f"| {decode_error(row):+.0%} | {held_out[row]:+.0%} "
            f"| {row.prefill:,} | {prefill_error(row):+.0%} |"
        )
    for name, found in [
        ("Decode", map(decode_error, ROWS)),
        ("Decode, held out", held_out.values()),
        ("Prefill", map(prefill_error, ROWS)),
    ]:
        print("{}: median {:.1%}, worst {:.1%}".format(name, *median_and_worst(found)))
    for row in GEERLING:
        hoped = predict(row).hopeful_decode_tokens_per_second
        print(f"{row.model} on {row.macs}: {hoped:.1f} hoped for, {row.decode} measured")


if __name__ == "__main__":
    main()

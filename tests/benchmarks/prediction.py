"""The error tables of docs/dev/benchmarks.md: `python -m tests.benchmarks.prediction`."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import numpy as np

from tests.support.published import (
    GEERLING,
    OTHERS,
    ROWS,
    decode_error,
    median_and_worst,
    predict,
    prefill_error,
)
from thunderloom.planner.prediction import link_costs, node_rates, op_counts

FITTED = [
    (node_rates, "BANDWIDTH_REACHED"),
    (node_rates, "KERNEL_MS"),
    (node_rates, "TWO_DIE_KERNEL_MS"),
    (link_costs, "HANDOVER_MS"),
    (link_costs, "SYNC_SPREAD"),
    (op_counts, "KERNELS_PER_EXPERT"),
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
    """Gauss-Newton, from a start that knows nothing of the fitted values."""
    values = np.array([1, 0.004, 0.004, 1, 0.1, 1])
    for _ in range(3):
        now = errors(rows, values)
        slopes = [(errors(rows, values + nudge) - now) / 0.01 for nudge in np.diag(values / 100)]
        values *= 1 - np.linalg.lstsq(np.transpose(slopes), now, rcond=None)[0]
    return values


def main():
    rows = ROWS + OTHERS
    print("Best fit:", dict(zip((name for _, name in FITTED), fit(rows).round(4), strict=True)))
    held_out = {}
    for model in dict.fromkeys(row.model for row in rows):
        own, others = ([row for row in rows if (row.model == model) == wanted] for wanted in (1, 0))
        held_out |= zip(own, errors(own, fit(others)), strict=True)
    for table in (ROWS, OTHERS):
        for row in table:
            plan = "one Mac" if row.macs == 1 else f"{row.split}, {row.macs}"
            prefill = f"{row.prefill:,} | {prefill_error(row):+.0%}" if row.prefill else " | "
            print(
                f"| {row.model} | {row.bits or ''} | {row.chip} | {row.context:,} | {plan} "
                f"| {row.decode} | {decode_error(row):+.0%} | {held_out[row]:+.0%} | {prefill} |"
            )
        for name, found in [
            ("Decode", map(decode_error, table)),
            ("Decode, held out", map(held_out.get, table)),
            ("Prefill", (prefill_error(row) for row in table if row.prefill)),
        ]:
            print("{}: median {:.1%}, worst {:.1%}".format(name, *median_and_worst(found)))
    for row in GEERLING:
        hoped = predict(row).hopeful_decode_tokens_per_second
        print(f"{row.model} on {row.macs}: {hoped:.1f} hoped for, {row.decode} measured")


if __name__ == "__main__":
    main()

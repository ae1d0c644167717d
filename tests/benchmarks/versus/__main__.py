"""`make bench`: Thunderloom and mlx-lm in turn, as a Markdown table. Run it on an idle machine."""

import os

# Set before the imports. The agents, their workers and mlx-lm's ranks all inherit them.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["TOKENIZERS_PARALLELISM"] = "false"
os.environ["THUNDERLOOM_HOST"] = "127.0.0.1"
os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"

import argparse
import asyncio
import time

from tests.benchmarks.versus import report
from tests.benchmarks.versus.rows import (
    decode,
    drafters,
    http,
    latent,
    pause,
    prefill,
    sampling,
    speculation,
    streams,
)

ROWS = {
    "decode-one": decode.on_one_node,
    "decode-pipeline": decode.in_two_stages,
    "decode-tensor": decode.tensor_on_two,
    "prefill": prefill.fresh_prompt,
    "streams": streams.many_streams,
    "pause": pause.long_prompt_arrives,
    "prefix": prefill.shared_prefix,
    "copying": speculation.copying,
    "free-text": speculation.free_text,
    "overhead": decode.overhead,
    "mtp": drafters.on_attention,
    "mtp-hybrid": drafters.on_recurrent_layers,
    "latent": latent.short_step,
    "restart": prefill.after_restart,
    "sampling": sampling.wide_vocabulary,
    "http": http.two_layers,
    "long-prompt": decode.after_long_prompt,
}


def parse_arguments():
    parser = argparse.ArgumentParser(f"python -m {__package__}", description=__doc__)
    parser.add_argument(
        "--only",
        type=lambda names: names.split(","),
        default=list(ROWS),
        metavar="ROW[,ROW]",
        help=", ".join(ROWS),
    )
    parser.add_argument("--runs", type=int, default=5, help="of each row (default: 5)")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.only if name not in ROWS]:
        parser.error(f"there is no row {unknown[0]!r}; choose from {', '.join(ROWS)}")
    if arguments.runs < 1:
        parser.error(f"--runs must be at least 1, not {arguments.runs}")
    return arguments


async def main(names, runs):
    started_s = time.monotonic()
    print(report.machine(), report.heading(), sep="\n\n", flush=True)
    for name in names:
        async for comparison in ROWS[name](runs):
            print(report.row(comparison), flush=True)
    minutes = (time.monotonic() - started_s) / 60
    print(f"\nMedians of alternating runs, {runs} to a row. It took {minutes:.1f} minutes.")


if __name__ == "__main__":
    arguments = parse_arguments()
    asyncio.run(main(arguments.only, arguments.runs))

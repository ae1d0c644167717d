"""`thunderloom tune`."""

import asyncio
import json
import signal
from contextlib import aclosing
from typing import Any

from rich.text import Text

from thunderloom.bench.comparison_table import COLUMNS, cells, conditions
from thunderloom.bench.report import BenchmarkProgress
from thunderloom.bench.tables import ReportTable
from thunderloom.bench.tune import TuneReport, tune
from thunderloom.cli.deployments.ensure_deployed import with_remembered
from thunderloom.cli.output import note, notes, out, printable
from thunderloom.domain.deployment import DeployRequest
from thunderloom.launch.connect import connect
from thunderloom.planner.comparison import ComparedPlan, verdict
from thunderloom.protocol.home import Home


async def run_tune(request: DeployRequest, local_nodes: int, as_json: bool) -> None:
    if task := asyncio.current_task():
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    async with connect(Home.default(), local_nodes) as connection:
        request = with_remembered(await connection.client.status(), request)
        async with aclosing(tune(connection.client, request)) as events:
            with notes.status("Starting") as spinner:
                while isinstance(event := await anext(events), BenchmarkProgress):
                    spinner.update(Text(printable(f"{event.description} ({event.fraction:.0%})")))
        for plan, problem in event.failures.items():
            note(f"{plan} could not be timed. {problem}", style="yellow")
        if as_json:
            print(json.dumps(_as_json(request.model, event), indent=2))
        else:
            out.print(
                printable(f"{_table(event.rows)}\n\n{verdict(event.rows)}\nKept: {event.winner}")
            )
        if not connection.temporary:
            note("The model stays loaded. `thunderloom stop` frees it.")


def _table(rows: list[ComparedPlan]) -> ReportTable:
    lines = tuple(
        (
            str(row.measured.plan),
            *(f"{cell.measured} ({cell.predicted})" for cell in cells(row)),
            f"{row.speed_up:.2f}×" if row.speed_up else "—",
        )
        for row in rows
    )
    caption = (
        "Rates are in tokens a second. In brackets: the prediction, and the longest context that "
        f"fits.\n{conditions(rows[0])}"
    )
    return ReportTable(("Plan", *COLUMNS, "Against one Mac"), lines, caption)


def _as_json(model: str, report: TuneReport) -> dict[str, Any]:
    failed = [{"plan": str(plan), "problem": str(why)} for plan, why in report.failures.items()]
    plans = list(map(_row_as_json, report.rows))
    return {"model": model, "plan": str(report.winner), "plans": plans, "failed": failed}


def _row_as_json(row: ComparedPlan) -> dict[str, Any]:
    item, expected = row.measured, row.predicted_prefill
    return {
        "plan": str(item.plan),
        "decode_tokens_per_second": item.decode_tokens_per_second,
        "prefill_tokens_per_second": item.prefill and item.prefill.tokens_per_second,
        "first_token_ms": item.prefill and item.prefill.first_token_ms,
        "prompt_tokens": item.prefill and item.prefill.tokens,
        "throughput_tokens_per_second": item.throughput and item.throughput.tokens_per_second,
        "context_tokens": item.workload.context_tokens,
        "longest_context_tokens": row.longest_context,
        "speed_up": row.speed_up,
        "predicted": {
            "decode_tokens_per_second": row.predicted_decode,
            "prefill_tokens_per_second": expected and expected.prefill_tokens_per_second,
            "first_token_ms": expected and expected.first_token_ms,
            "throughput_tokens_per_second": row.predicted_throughput,
        },
    }

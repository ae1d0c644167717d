"""Notices for a deployment that is changing, recovering, waiting, failed or without RDMA."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from thunderloom.domain.deployment import Deployment
from thunderloom.domain.plan import describe_plan
from thunderloom.domain.problem import Problem
from thunderloom_app.state.cluster.sharing import MacSharing
from thunderloom_app.views.controls.notice import Notice

_REPLIES_RESUME = "Replies pause, and then resume where they stopped."


def running_notices(running: Deployment, sharing: MacSharing) -> Iterator[Notice]:
    match running.state:
        case "changing":
            yield Notice("accent", f"Changing to {describe_plan(running.plan)}.", _REPLIES_RESUME)
        case "recovering":
            causes = (problem.cause for problem in running.problems)
            yield Notice("warning", " ".join(("Recovering.", *causes)), _REPLIES_RESUME)
        case "waiting" if not running.offer:  # WindowNotices shows an offer
            yield from (_waiting_notice(problem, sharing) for problem in running.problems[:1])
        case "failed":
            yield from map(_failure_notice, running.problems)
    for transport in (each for each in running.transports if each.fell_back):
        yield Notice("warning", "This model uses a slower transport.", transport.reason)


def _waiting_notice(problem: Problem, sharing: MacSharing) -> Notice:
    notice = Notice.from_problem(problem, "warning")
    if (awaited := sharing.macs.get(problem.node or "")) and awaited.settings.paused:
        share = partial(sharing.share, awaited.name)
        return replace(notice, button=f"Share {awaited.name} Again", on_click=share)
    return notice


def _failure_notice(problem: Problem) -> Notice:
    if problem.code == "slow_device":  # this problem's own fix names a command-line flag
        return Notice("warning", problem.cause, "Apply and allow it, or leave that Mac out.")
    return Notice.from_problem(problem)

"""The self-test across a real link: this Mac's agent runs the tiny model with a paired Mac."""

from collections.abc import AsyncGenerator
from contextlib import suppress

from thunderloom.cli.checkup import trial
from thunderloom.domain.doctor import DoctorCheck
from thunderloom.domain.node import LINK_TITLES
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.domain.transport import TRANSPORT_TITLES, Transport
from thunderloom.protocol.client import Client
from thunderloom.protocol.self_test import SelfTestCase

_TOPIC = "Two Macs"


async def check_two_macs(client: Client, case: SelfTestCase) -> AsyncGenerator[DoctorCheck, None]:
    status = await client.status() if await client.is_running() else None
    partner = choose_partner(status) if status else None
    if status is None or partner is None:
        fix = "To try a link, and RDMA where it is ready, open Thunderloom on two paired Macs."
        yield DoctorCheck.of("note", _TOPIC, f"No other Mac is available. {fix}")
        return
    transports: list[Transport] = []

    async def run(plan: str) -> list[DoctorCheck]:
        async with trial.deployed(client, case.model, plan) as deployment:
            transports.extend(deployment.transports)
            return [await trial.check_tokens(client, deployment, _TOPIC, case)]

    try:
        for layout in (trial.pipeline, trial.tensor):
            for check in await trial.attempt(_TOPIC, run(layout(status.this_mac.name, partner))):
                yield check
    finally:
        with suppress(ThunderloomError):
            await client.forget_model(case.model)
            await client.delete_model(case.model, partner)
    if transports:
        yield judge_transport(max(transports, key=lambda each: each.fell_back))


def choose_partner(status: Status) -> str | None:
    """A Mac that is shared, and if possible one that RDMA reaches."""
    own = status.this_mac.name
    shared = [node.name for node in status.nodes if node.online and node.role != "never"]
    by_rdma = {link.target for link in status.links if link.source == own and link.rdma}
    others = [name for name in shared if name != own and own in shared]
    return max(others, key=lambda name: name in by_rdma, default=None)


def judge_transport(transport: Transport) -> DoctorCheck:
    links = {LINK_TITLES[link.kind] + ", encrypted" * link.encrypted for link in transport.links}
    over = "".join(f" ({title})" for title in sorted(links))
    text = f"The workers used {TRANSPORT_TITLES[transport.kind]}{over}. {transport.reason}"
    if transport.fell_back:
        fix = "Plug the cable in again and restart both Macs, or turn off Use RDMA When Ready."
        return DoctorCheck.of("fail", "RDMA", f"{text} {fix} {trial.SEND_REPORT}")
    return DoctorCheck.of("note" if transport.kind == "tcp" else "ok", "RDMA", text)

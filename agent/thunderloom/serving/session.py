"""A request's session, on the Mac that was asked. It keeps the tokens generated so far."""

import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.request import ReplyEvent
from thunderloom.protocol import control, peer
from thunderloom.protocol.route import Endpoint
from thunderloom.serving.results import ResultBuilder


async def run_session(
    message: control.Generate,
    coordinator: Endpoint,
    successor: Callable[[ThunderloomError], Endpoint],
) -> AsyncGenerator[ReplyEvent, None]:
    """Stream a request's events. After a handover, resubmit it to the new coordinator.

    `successor` returns that coordinator, or raises its error again if the role has not moved.
    """
    request = message.request
    builder = ResultBuilder(time.monotonic(), streams=request.sampling.num_beams == 1)
    resume = None
    while True:
        attempt = peer.GenerateRequest(
            deployment=message.deployment, request=request, resume=resume
        )
        try:
            async with aclosing(coordinator.stream(peer.GENERATE, attempt)) as parts:
                async for part in parts:
                    if isinstance(part, peer.SequenceFinished):
                        yield builder.finish(part.ended, part.plan, time.monotonic())
                    else:
                        builder.add(part, time.monotonic())
                        yield part
            return
        except ThunderloomError as error:
            coordinator = successor(error)
        resume = builder.output.resume_state(time.monotonic())

"""A fake agent whose replies follow a test's script."""

import asyncio
import json

from thunderloom.domain.deployment import Deployment, Workload
from thunderloom.domain.plan import Plan
from thunderloom.domain.request import Finished, Prefill, Result, Token, ToolCallDelta
from thunderloom.domain.status import Status
from thunderloom.protocol import control, on_demand
from thunderloom.protocol.route_table import RouteTable

PLAN = Plan.parse("node1:0-1")
STARTED = Prefill(done_tokens=4, prompt_tokens=10, cached_tokens=4)


def deployment(model="maker/Model", state="ready"):
    return Deployment(
        id=model,
        epoch=1,
        model=model,
        plan=PLAN,
        workload=Workload(context_tokens=100),
        coordinator="node1",
        state=state,
        workers=(),
    )


def token(text="", **fields):
    deltas = [
        ToolCallDelta(id=call.id, name=call.name, arguments=json.dumps(call.arguments))
        for call in fields.get("tool_calls", ())
    ]
    return Token(id=1, text=text, latency_ms=1, call_deltas=deltas, **fields)


def reply_of(*tokens, reason="end_of_sequence"):
    result = Result(
        text="".join(item.text for item in tokens),
        reasoning="".join(item.reasoning for item in tokens),
        tool_calls=[call for item in tokens for call in item.tool_calls],
        tokens=[item.text for item in tokens],
        token_ids=[item.id for item in tokens],
        prompt_tokens=STARTED.prompt_tokens,
        cached_tokens=STARTED.cached_tokens,
        completion_tokens=len(tokens),
        latency_ms=1,
        time_to_first_token_ms=1,
        tokens_per_second=1,
        token_latencies_ms=(),
        finish_reason=reason,
        plan=PLAN,
    )
    return [STARTED, *tokens, Finished(result=result)]


class ScriptedAgent(RouteTable):
    """Each step of `script` is an event to yield, an error to raise or an `Event` to wait for."""

    def __init__(self):
        super().__init__()
        self.deployments = [deployment()]
        self.script = reply_of(token("Hi"))
        self.prompt_tokens = STARTED.prompt_tokens
        self.available = ()
        self.asked = []
        self.closed = asyncio.Event()
        self.on_call(on_demand.AVAILABLE, self._available)
        self.on_call(control.STATUS, self._status)
        self.on_call(control.COUNT_TOKENS, self._count)
        self.on_stream(control.GENERATE, self._generate)

    @property
    def request(self):
        return self.asked[-1].request

    async def _status(self, _):
        return Status(deployments=self.deployments)

    async def _available(self, _):
        return self.available

    async def _count(self, _):
        return self.prompt_tokens

    async def _generate(self, message):
        self.asked.append(message)
        try:
            for step in self.script:
                if isinstance(step, Exception):
                    raise step
                if isinstance(step, asyncio.Event):
                    await step.wait()
                else:
                    yield step
        finally:
            self.closed.set()

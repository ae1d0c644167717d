"""A client disconnects while a real model is generating its reply."""

import asyncio
import time
from contextlib import aclosing

from tests.api.clients import CHAT, body_for
from tests.support.cluster import STORY, deploy

QUESTION = "What is the capital of France?"


async def test_a_disconnect_frees_every_node_within_two_steps(real, client, smollm):
    async def answer():
        reply = await real.ask(CHAT, QUESTION, model=smollm, temperature=0, max_tokens=2)
        return reply.choices[0].message.content

    async def leave_midway(**fields):
        """How many more steps the request then took."""
        body = body_for(CHAT, STORY, model=smollm, max_tokens=500, min_tokens=500, **fields)
        async with aclosing(samples_since(time.time())) as samples:
            reading = asyncio.create_task(read(body))
            while (first := await anext(samples)).token_index != 1:
                pass
            reading.cancel()
            left_s = time.time()
            assert await answer() == expected
            late = 0
            while (sample := await anext(samples)).request_id == first.request_id:
                late += sample.ended_s > left_s
            return late

    async def read(body):
        async with real.http.post(CHAT, json=body) as response:
            await response.read()

    async def samples_since(start_s):
        async with aclosing(client.samples(deployment.id)) as batches:
            async for batch in batches:
                for sample in batch:
                    if sample.ended_s > start_s:
                        yield sample

    deployment = await deploy(client, smollm, "node1:0-14,node2:15-29", context_tokens=1024)
    try:
        expected = await answer()
        assert expected == "The capital"
        for stream in (False, True):
            for seed in (None, 1):
                assert await leave_midway(stream=stream, seed=seed) <= 2
    finally:
        await client.stop(deployment.id)

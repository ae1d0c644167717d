"""Clients that never stop asking, and check each token against an undisturbed reply."""

import asyncio
import random
import uuid
from collections import Counter
from contextlib import aclosing

from tests.support.cluster import request_for
from thunderloom.domain.request import Finished, Interrupted, Token

_SHARED = "The keeper climbed the stairs and lit the lamp. " * 12
_SCHEMA = {"type": "array", "items": {"enum": ["ebb", "flood"]}, "minItems": 12, "maxItems": 12}


async def questions(client, deployment, count):
    """Each request, with the results that it has when nothing goes wrong."""
    kinds = [
        lambda number: request_for(f"Question {number}", max_tokens=40),
        lambda number: request_for("Guess", max_tokens=32, temperature=1, seed=number),
        lambda number: request_for(f"{_SHARED}{number}", max_tokens=24, repetition_penalty=1.2),
        lambda number: request_for(
            "Two", max_tokens=12, temperature=1, seed=number, num_sequences=2
        ),
        lambda number: request_for(f"Tides {number}").model_copy(update={"json_schema": _SCHEMA}),
        lambda number: request_for(f"Beams {number}", max_tokens=4, num_beams=2),
    ]
    requests = [kinds[number % len(kinds)](number) for number in range(count)]
    (whole,) = await client.complete(deployment.id, requests[0])
    stop = "".join(whole.tokens[30:33])[1:]  # across tokens, so that text is held back
    requests.append(request_for("Question 0", max_tokens=40, stop=[stop]))
    results = await asyncio.gather(*(client.complete(deployment.id, each) for each in requests))
    assert results[-1][0].finish_reason == "stop_sequence"
    return list(zip(requests, results, strict=True))


class Crowd:
    def __init__(self, client, deployment, questions, size):
        self.counts = Counter()
        self._client, self._deployment, self._questions = client, deployment, questions
        self._tokens = [0] * size
        self._news = asyncio.Event()

    async def run(self, seed):
        async with asyncio.TaskGroup() as group:
            for number in range(len(self._tokens)):
                group.create_task(self._keep_asking(number, random.Random(f"{seed}/{number}")))

    async def all_go_on(self):
        before = list(self._tokens)
        while any(now == then for now, then in zip(self._tokens, before, strict=True)):
            self._news.clear()
            await self._news.wait()

    async def _keep_asking(self, number, chance):
        while True:
            request, results = chance.choice(self._questions)
            request = request.model_copy(update={"id": uuid.uuid4().hex})
            tokens_left = chance.choice([*[None] * 7, chance.randrange(1, 20)])
            await self._ask(number, request, results, tokens_left)

    async def _ask(self, number, request, results, tokens_left):
        """The client disconnects after `tokens_left` tokens."""
        expected = [item for result in results for item in (*_tokens(result), _ending(result))]
        was_interrupted = False
        async with aclosing(self._client.generate(self._deployment.id, request)) as events:
            async for event in events:
                was_interrupted |= isinstance(event, Interrupted)
                if isinstance(event, Finished):
                    assert _ending(event.result) == expected.pop(0), request
                elif isinstance(event, Token):
                    assert (event.id, event.text) == expected.pop(0), request
                    self._tokens[number] += 1
                    self.counts["tokens"] += 1
                    self._news.set()
                    if tokens_left and (tokens_left := tokens_left - 1) == 0:
                        self.counts["replies abandoned"] += 1
                        return
        assert not expected, request
        self.counts["replies finished"] += 1
        self.counts["of those, through a fault"] += was_interrupted


def _tokens(result):
    return zip(result.token_ids, result.tokens, strict=True)


def _ending(result):
    return result.text, result.token_ids, result.finish_reason

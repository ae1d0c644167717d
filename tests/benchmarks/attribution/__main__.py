"""`make attribution`: whether the figures put a known delay where it is, and `tune` picks well.

Three agents run in network namespaces, with a cable between each pair.
"""

import argparse
import json
import os
import signal
import tempfile
from contextlib import aclosing, contextmanager, nullcontext
from functools import partial
from itertools import combinations
from math import nan
from pathlib import Path
from statistics import median
from unittest.mock import patch

from tests.benchmarks.versus.models import smollm
from tests.support.checkpoints import TINY_LLAMA, write_checkpoint
from tests.support.cluster import STORY, deploy, request_for, stop_all, until
from tests.support.network import can_make_namespaces, network
from thunderloom.bench.tune import tune
from thunderloom.domain.deployment import DeployRequest
from thunderloom.domain.figures import token_time
from thunderloom.domain.node import NodeSettings
from thunderloom.domain.tuning import Tuning
from thunderloom.protocol.client import Client

LAYERS = 6
# As wide as SmolLM2, but with little to compute, so that other work on the machine matters less.
CONFIG = TINY_LLAMA | {"hidden_size": 576, "num_attention_heads": 6, "num_key_value_heads": 6}
FAST_MEGABITS, SLOW_MEGABITS = 10_000, 1
DELAY_MS = 150  # in each layer
TOKENS, ROUNDS = 12, 2
PLAIN = Tuning(speculation="off")
PIPELINE, TENSOR, TENSOR_OF_THREE = "b:0-2,a:3-5", "b+a:0-5", "c+b+a:0-5"


class Bench:
    def __init__(self, hosts, model):
        self.model = model
        self.hosts = {host.name: host for host in hosts}

    def call(self, work):
        async def connected():
            async with Client(self.hosts["a"].home) as client:
                return await work(client)

        return self.hosts["a"].run(connected())

    def deploy(self, plan):
        self.id = self.call(
            lambda c: deploy(c, self.model, plan, context_tokens=1024, tuning=PLAIN)
        ).id

    def reply(self, prompt=STORY, tokens=TOKENS):
        """The samples of one reply."""

        async def ask(client):
            request, samples = request_for(prompt, min_tokens=tokens, max_tokens=tokens), []
            await client.complete(self.id, request)
            async with aclosing(client.samples(self.id)) as batches:
                async for batch in batches:
                    samples += batch
                    own = [each for each in samples if each.request_id == request.id]
                    if own and own[-1].token_index == tokens - 1:
                        return own
            raise RuntimeError("The samples ended early.")

        return self.call(ask)

    def token_time(self):
        """Without the first half, which may be divided as before a delay began."""
        return token_time(self.reply()[-TOKENS // 2 :])

    @contextmanager
    def setting(self, node, name, value):
        (path := self.hosts[node].home.path / name).write_text(str(value))
        yield
        path.unlink()

    @contextmanager
    def slow_link(self, one, other, megabits=SLOW_MEGABITS):
        ends = (self.hosts[one], f"to-{other}"), (self.hosts[other], f"to-{one}")
        for host, interface in ends:
            host.limit_rate(interface, megabits, burst="1600")
        yield
        for host, interface in ends:
            host.limit_rate(interface, FAST_MEGABITS, burst="1mb")


@contextmanager
def three_agents():
    with tempfile.TemporaryDirectory() as folder, network(Path(folder)) as net:
        hosts = [net.host(name) for name in "abc"]
        for number, (one, other) in enumerate(combinations(hosts, 2)):
            net.cable(one, other, f"10.78.{number}", FAST_MEGABITS)
        for host in hosts:
            hooks = {
                "PYTHONPATH": Path(__file__).with_name("hooks"),
                "ATTRIBUTION_SETTINGS": host.home.path,
            }
            with patch.dict(os.environ, {key: str(value) for key, value in hooks.items()}):
                net.start_agents(host)
        bench = Bench(
            hosts, write_checkpoint(Path(folder, "small"), CONFIG, tokenizer_from=smollm())
        )

        async def code_of(host):
            async with Client(host.home) as client:
                return (await client.status()).pairing_code

        for number, host in enumerate(hosts[1:]):
            code = host.run(code_of(host))
            bench.call(lambda client: client.pair(f"10.78.{number}.2", code))  # noqa: B023
        bench.call(lambda client: until(client, lambda status: len(status.links) == 6, 60))
        yield bench


def delays(bench):
    def compute_ms(time):
        return next(own.compute_ms for own in time.nodes if own.node == "b")

    def link_ms(time):
        return sum(link.ms for link in time.links if {link.source, link.target} == {"a", "b"})

    def report(what, figure, delay):
        rounds = []
        for _ in range(ROUNDS):
            before = bench.token_time()
            with delay():
                slowed = bench.token_time()
            added, found = slowed.mean_ms - before.mean_ms, figure(slowed) - figure(before)
            rounds.append(f"{found:.0f} of {added:.0f} ms, {found / added:.0%}")
        print(f"{what}: {'; '.join(rounds)}")

    for plan in (TENSOR_OF_THREE, TENSOR):
        bench.deploy(plan)
        sleep = partial(bench.setting, "b", "delay_ms", DELAY_MS)
        report(f"{plan}, b sleeps {DELAY_MS * LAYERS} ms", compute_ms, sleep)
        throttle = partial(bench.slow_link, "a", "b")
        report(f"{plan}, a and b at {SLOW_MEGABITS} Mbit/s", link_ms, throttle)


def counted_bytes(bench):
    def sent():
        return {(a, b): bench.hosts[a].sent_bytes(f"to-{b}") for a, b in ("ab", "ba")}

    for plan in (PIPELINE, TENSOR):
        bench.deploy(plan)
        bench.reply()  # a link may be probed once, if the machine is busy
        for lines in (1, 36):
            before = sent()
            samples = bench.reply(
                f"{lines}. " + "The keeper climbed the stairs and lit the lamp. " * lines, 32
            )
            for ends, size in sent().items():
                links = (link for sample in samples for link in sample.links)
                shown = sum(link.bytes for link in links if (link.source, link.target) == ends)
                counted = size - before[ends]
                tokens = sum(sample.tokens for sample in samples)
                what = f"{plan}, {tokens} tokens, {' to '.join(ends)}"
                print(f"{what}: {shown:,} of {counted:,} bytes, {shown / counted:.1%}")


def cost_of_timing(bench):
    """Each timed step is compared with the median of its neighbours."""
    bench.deploy(TENSOR)
    bench.reply(tokens=20)
    with bench.setting("a", "log_steps", "yes"):
        bench.reply(tokens=200)
    lines = (bench.hosts["a"].home.path / "steps").read_text().splitlines()[1:]
    timed, ms = zip(*map(json.loads, lines), strict=True)
    inner = (at for at in range(2, len(ms) - 2) if timed[at])
    extra_ms = [ms[at] - median(ms[at - 2 : at] + ms[at + 1 : at + 3]) for at in inner]
    print(f"{len(extra_ms)} of {len(ms)} steps were timed. A step takes {median(ms):.0f} ms.")
    print(f"Timing added {sum(extra_ms):.0f} ms to {sum(ms):.0f}, {sum(extra_ms) / sum(ms):.1%}.")


def tuning(bench, is_slow):
    """On two unequal nodes, whose layers sleep in place of computing. Each plan is then timed."""

    async def find_fastest(client):
        await stop_all(client)
        await client.configure("c", NodeSettings(role="never"))
        request = DeployRequest(model=str(bench.model), context_tokens=1024, tuning=PLAIN)
        return [event async for event in tune(client, request)][-1]

    link = bench.slow_link("a", "b", 2) if is_slow else nullcontext()
    with link, bench.setting("a", "row_ms", 0.3), bench.setting("b", "row_ms", 0.6):
        report = bench.call(find_fastest)
        found = {
            str(row.measured.plan): row.measured.decode_tokens_per_second for row in report.rows
        }
        print(f"On a {'slow' if is_slow else 'fast'} link, tune chose {report.winner}")
        for plan in dict.fromkeys([*found, "a:0-5", PIPELINE, TENSOR]):
            bench.deploy(plan)
            again = 1000 / bench.token_time().median_ms
            print(f"  {plan}: {found.get(plan, nan):.2f} tokens/s, then {again:.2f}")


PARTS = {
    "delays": delays,
    "bytes": counted_bytes,
    "cost": cost_of_timing,
    "tune-fast": partial(tuning, is_slow=False),
    "tune-slow": partial(tuning, is_slow=True),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default=",".join(PARTS), help=", ".join(PARTS))
    chosen = parser.parse_args().only.split(",")
    if not can_make_namespaces():
        raise SystemExit("This needs root on Linux, with ip and tc.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with three_agents() as agents:
        for name in chosen:
            PARTS[name](agents)

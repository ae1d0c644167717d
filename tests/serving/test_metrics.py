import asyncio

from thunderloom.domain.metrics import StepSample
from thunderloom.domain.problem import Problem
from thunderloom.serving import metrics
from thunderloom.serving.metrics import BATCH_SAMPLES, SampleFeed


def samples(times_s):
    rest = {"token_index": 1, "tokens": 1, "latency_ms": 1, "nodes": (), "links": ()}
    return [StepSample(request_id="r", ended_s=time_s, **rest) for time_s in times_s]


def watched(feed, after_s=0):
    async def watch():
        feed.close(Problem(code="stopped", cause="It was stopped.", fix="Run the model again."))
        return [batch async for batch in feed.watch(after_s)]

    return asyncio.run(watch())


def test_a_late_watcher_gets_what_is_kept_in_small_batches(monkeypatch):
    monkeypatch.setattr(metrics, "MAX_SAMPLES", 200)
    feed = SampleFeed()
    feed.add(*samples(range(1, 301)))
    batches = watched(feed)
    assert [item.ended_s for batch in batches for item in batch] == list(range(101, 301))
    assert max(map(len, batches)) == BATCH_SAMPLES


def test_a_new_coordinator_gets_the_latest_samples_and_repeats_none_to_a_watcher(monkeypatch):
    monkeypatch.setattr(metrics, "_HANDOVER_BYTES", 3000)
    first, second = SampleFeed(), SampleFeed()
    first.add(*samples(range(1, 101)))
    handed_over = first.for_handover()
    assert 10 < len(handed_over) < 30
    second.add(*handed_over, *samples([101]))
    assert watched(second, after_s=98) == [tuple(samples([99, 100, 101]))]

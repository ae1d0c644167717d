"""all-MiniLM-L6-v2's throughput through /v1/embeddings, and through mlx-vlm's own code."""

import asyncio
import os
import random
import statistics
import tempfile
import time
from pathlib import Path

import aiohttp

from tests.embeddings.checkpoints import MINILM, TEXTS
from tests.support.cluster import running_nodes
from tests.support.real_models import downloaded
from thunderloom.domain.api import ApiSettings
from thunderloom.engine.patches.openblas import load_openblas
from thunderloom.protocol.client import Client

RUNS, TEXTS_PER_REQUEST = 5, 32


def workloads():
    words, choose = TEXTS[2].split(), random.Random(0)

    def texts(least, most):
        lengths = [choose.randint(least, most) for _ in range(TEXTS_PER_REQUEST)]
        return [" ".join(choose.choices(words, k=length)) for length in lengths]

    return {"32 words each": texts(32, 32), "4 to 128 words": texts(4, 128)}


def mlx_vlm_embedder():
    """What its server does with a request: one padded batch. It pays for no HTTP here."""
    load_openblas()
    import mlx.core as mx
    from mlx_vlm.embedding_loader import load_embedding_model
    from transformers import AutoTokenizer

    model = load_embedding_model(downloaded(MINILM))
    tokenizer = AutoTokenizer.from_pretrained(downloaded(MINILM))

    def embed(texts):
        batch = tokenizer(texts, padding=True, return_tensors="np")
        mask = mx.array(batch["attention_mask"])
        return model(mx.array(batch["input_ids"]), attention_mask=mask).text_embeds.tolist()

    return embed


async def measure(home):
    theirs = mlx_vlm_embedder()
    async with Client(home) as client:
        api = await client.configure_api(ApiSettings(enabled=True, port=0, on_demand=True))
    async with aiohttp.ClientSession(api.urls[0], raise_for_status=True) as http:
        for name, texts in workloads().items():
            rates = {"Thunderloom": [], "mlx-vlm": []}
            for _ in range(RUNS + 1):  # in turn, since the machine's speed drifts
                started_s = time.perf_counter()
                async with http.post("/v1/embeddings", json={"model": MINILM, "input": texts}) as r:
                    await r.json()
                between_s = time.perf_counter()
                theirs(texts)
                rates["Thunderloom"].append(len(texts) / (between_s - started_s))
                rates["mlx-vlm"].append(len(texts) / (time.perf_counter() - between_s))
            for who, (_, *warm) in rates.items():
                spread = f"{min(warm):.1f}–{max(warm):.1f}"
                print(
                    f"{name}, {who}: {statistics.median(warm):.1f} texts/s ({spread})", flush=True
                )


if __name__ == "__main__":
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # on both sides
    with tempfile.TemporaryDirectory() as folder, running_nodes(Path(folder), 2) as home:
        asyncio.run(measure(home))

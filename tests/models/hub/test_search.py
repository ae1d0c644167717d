"""Hub search, against a fake server that answers as `/api/models` does."""

import asyncio

import pytest
from aiohttp import web
from huggingface_hub import constants

from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.hub.search import MAX_LISTINGS, search_hub, variant_of


@pytest.fixture
async def search(monkeypatch):
    """Searches a Hub that gives `response`. `search.requests` are what it was sent."""
    responses = []

    async def answer(request):
        run.requests.append(request)
        return responses.pop()

    async def run(response, query="qwen"):
        responses.append(web.json_response(response) if isinstance(response, list) else response)
        return await asyncio.to_thread(search_hub, query)

    app = web.Application()
    app.router.add_get("/api/models", answer)
    run.requests, run.server = [], web.AppRunner(app)
    await run.server.setup()
    await web.TCPSite(run.server, "127.0.0.1", 0).start()
    monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{run.server.addresses[0][1]}")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    yield run
    await run.server.cleanup()


async def test_quantisations_are_grouped_under_their_model(search, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_example")
    found = [
        {"id": "mlx-community/Qwen3-8B-4bit", "pipeline_tag": "text-generation", "gated": False},
        {"id": "mlx-community/Qwen3-TTS-8bit", "pipeline_tag": "text-to-speech"},
        {"id": "Qwen/Qwen3-4B-MLX-bf16", "gated": "manual"},
        {"id": "lmstudio-community/qwen3-8b-MLX-8bit"},
        {"id": "not an id"},
    ]
    large, small = await search(found, "  qwen   3 ")
    assert (large.title, small.title) == ("Qwen3-8B", "Qwen3-4B")
    assert [each.label for each in large.variants] == ["4-bit", "8-bit · lmstudio-community"]
    assert [each.gated for each in (*large.variants, *small.variants)] == [False, False, True]
    (request,) = search.requests
    assert (request.query["search"], request.query["filter"]) == ("qwen 3", "mlx")
    assert "Authorization" not in request.headers


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("gpt-oss-20b-MXFP4-Q8", "MXFP4 Q8"),
        ("gemma-3-27b-it-qat-4bit", "qat 4-bit"),
        ("Qwen3-8B-4bit-DWQ", "4-bit DWQ"),
        ("Kimi-K2.5", "As released"),
    ],
)
def test_a_label_is_what_the_name_says_of_the_precision(name, label):
    assert variant_of(f"mlx-community/{name}").label == label


async def test_a_long_answer_is_cut_to_the_limit(search):
    assert len(await search([{"id": f"a/model{n}"} for n in range(500)])) == MAX_LISTINGS


async def test_each_failure_names_its_cause(search):
    for response, words in (
        (web.Response(status=429), "refused the search"),
        (web.Response(text="<html>Sign in</html>"), "sign-in page"),
        ([{"id": "a/b"}] * 100_000, "not a list of models"),
    ):
        with pytest.raises(ThunderloomError, match=words):
            await search(response)
    for query in (" ", "x" * 201, "a\x00"):
        with pytest.raises(ThunderloomError, match="from 1 to 200"):
            await search([], query)
    await search.server.cleanup()
    with pytest.raises(ThunderloomError, match="cannot be reached"):
        await search([])

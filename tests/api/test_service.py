"""The API's listener, settings and access control."""

import asyncio
import socket
from contextlib import aclosing, asynccontextmanager

import pytest

from tests.api.clients import API_ERRORS, CHAT, MESSAGES, RESPONSES, body_for, clients_of
from tests.api.scripted import STARTED, deployment
from thunderloom.api.service import ApiService
from thunderloom.domain.api import ApiSettings
from thunderloom.protocol.home import Home

KEY = "correct-horse"


@pytest.fixture
async def service(tmp_path, agent):
    service = ApiService(Home(tmp_path), "127.0.0.1", tuple, agent, lambda: None)
    yield service
    await service.close()


@asynccontextmanager
async def serving(service, client_key="unused", **settings):
    state = await service.configure(ApiSettings(enabled=True, port=0, **settings))
    async with clients_of(state.urls[0], client_key) as clients:
        yield clients


async def test_a_busy_port_is_a_problem_until_a_start_finds_it_free(service, tmp_path, agent):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        settings = ApiSettings(enabled=True, port=taken.getsockname()[1], key=KEY)
        state = await service.configure(settings)
    assert not state.urls
    assert str(settings.port) in state.problem.cause

    restarted = ApiService(Home(tmp_path), None, tuple, agent, lambda: None)
    await restarted.start()
    state = restarted.state()
    await restarted.close()
    assert (state.settings, state.urls) == (settings, (f"http://127.0.0.1:{settings.port}",))


async def test_a_lease_is_never_stored_even_if_a_setting_is_changed_meanwhile(service, tmp_path):
    opened = ApiSettings(enabled=True, port=0, on_network=True, key=KEY)
    origins = {"allowed_origins": ("app://obsidian.md",)}
    async with aclosing(service.lease(opened)) as lease:
        assert (await anext(lease)).urls
        assert str(service.exposure).endswith("the network, with the key, until `serve` ends")
        assert (await service.configure(opened.model_copy(update=origins))).urls
        restarted = ApiService(Home(tmp_path), None, tuple, None, lambda: None)
        assert restarted.state().settings == ApiSettings(key=KEY, **origins)
    assert (service.state(), service.exposure) == (restarted.state(), None)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1"}, 200),
        ({"Origin": "http://localhost:3000"}, 200),
        ({"Host": "localhost.example"}, 403),
        ({"Origin": "https://example.com"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
async def test_only_loopback_hosts_and_origins_are_allowed(scripted, headers, status):
    async with scripted.http.post(CHAT, json=body_for(CHAT), headers=headers) as response:
        assert response.status == status
        allowed = response.headers.get("Access-Control-Allow-Origin")
    assert allowed == (headers.get("Origin") if status == 200 else None)


@pytest.mark.parametrize("path", [CHAT, MESSAGES])
async def test_the_network_needs_the_key_in_either_header(service, path):
    async with serving(service, KEY, on_network=True, key=KEY) as clients:
        assert await clients.ask(path)
        assert await clients.health(headers={"Host": "studio.local"}) == 200
        for headers in ({}, {"x-api-key": KEY[:-1]}, {"Authorization": "Bearer clé"}):
            status, error = await clients.refusal(path, json=body_for(path), headers=headers)
            assert (status, error["type"]) == (401, "authentication_error")


async def test_health_is_200_only_while_the_default_can_answer(service, agent):
    async with serving(service, default_model="maker/Model") as clients:
        for state, status in (("loading", 503), ("ready", 200), ("failed", 503)):
            agent.deployments = [deployment("other"), deployment(state=state)]
            assert await clients.health() == status
        agent.deployments = []
        assert await clients.health() == 503


async def test_a_name_picks_its_model_and_a_hosted_one_the_default(service, agent):
    agent.deployments = [deployment("maker/First"), deployment("maker/Second")]
    async with serving(service, default_model="maker/Second") as clients:
        for name in ("maker/First", "first", "claude-opus-4"):
            await clients.ask(CHAT, model=name)
    assert [item.deployment for item in agent.asked] == ["maker/First"] * 2 + ["maker/Second"]


@pytest.mark.parametrize("name", ["maker/Firts", "gpt-oss-120b", "opus-mt"])
async def test_a_model_that_is_not_running_is_a_404_with_those_that_are(service, agent, name):
    agent.deployments = [deployment("maker/First"), deployment("mlx-community/Qwen3-8B-4bit")]
    async with serving(service) as clients:
        status, error = await clients.refusal(CHAT, json=body_for(CHAT, model=name))
        await clients.ask(CHAT, model="Qwen3 8B, 4-bit")
    assert (status, error["code"]) == (404, "model_not_found")
    assert error["message"].endswith("These are: First, Qwen3-8B-4bit.")
    assert [item.deployment for item in agent.asked] == ["mlx-community/Qwen3-8B-4bit"]


async def test_an_allowed_origin_may_use_the_api(service):
    origins = {"https://a.example": 200, "moz-extension://1f": 200, "https://b.example": 403}
    async with serving(
        service, allowed_origins=["https://a.example", "moz-extension://*"]
    ) as clients:
        assert {name: await clients.health(headers={"Origin": name}) for name in origins} == origins


async def test_a_requests_record_has_its_figures_and_none_of_its_text(service):
    async with serving(service) as clients:
        await clients.ask(RESPONSES, "A secret", tools=[{"type": "web_search"}])
        await clients.refusal(CHAT, json=body_for(CHAT, messages=[{"role": "A secret"}]))
    refused, answered = service.state().recent
    assert refused.outcome == "400 Bad Request: messages"
    assert (answered.prompt_tokens, answered.cached_tokens, answered.output_tokens) == (10, 4, 1)
    assert (answered.outcome, answered.left_out) == ("Answered", ("the hosted tool web_search",))
    assert "secret" not in service.state().model_dump_json()


async def test_turning_it_off_ends_a_stream_with_an_error(service, agent):
    agent.script = [STARTED, asyncio.Event()]
    async with serving(service) as clients:
        stream = await clients.anthropic.messages.create(**body_for(MESSAGES), stream=True)
        assert (await service.configure(ApiSettings())).urls == ()
        with pytest.raises(API_ERRORS, match="turned off"):
            [event async for event in stream]
    assert agent.closed.is_set()

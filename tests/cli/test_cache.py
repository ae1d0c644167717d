import asyncio

import pytest

from tests.support.cluster import in_process
from thunderloom.domain.model import ModelSource
from thunderloom.domain.problem import ThunderloomError
from thunderloom.protocol.home import HOME_VARIABLE
from thunderloom.protocol.prefix_folder import PrefixFolder, group_of


async def test_cache_shows_limits_and_empties_it(start, monkeypatch):
    agent = await start("Studio")
    monkeypatch.setenv(HOME_VARIABLE, str(agent.home.path))
    folder = PrefixFolder.of(agent.home)
    entry = group_of(ModelSource(ref="m"), agent.agent.identity.id, None) + "/0"

    async def cache(*setting):
        (folder.create(entry) / "file").write_bytes(bytes(2000))
        printed = await asyncio.to_thread(in_process, "cache", *setting)
        return printed.strip().removeprefix("Prefix cache on Studio: ")

    assert await cache() == "2 KB of 20 GB"
    assert await cache("50GB") == "2 KB of 50 GB"
    assert await cache("clear") == "0 B of 50 GB"
    assert (await cache("off"), folder.used_bytes()) == ("off", 0)
    with pytest.raises(ThunderloomError, match="Give a size such as 50GB, or off, or clear"):
        await cache("lots")

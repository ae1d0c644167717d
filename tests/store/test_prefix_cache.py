"""The prefix cache on three Macs with separate disks."""

from tests.support.cluster import deploy, eventually, request_for, stop_all, until
from thunderloom.domain.model import ModelSource
from thunderloom.protocol.prefix_folder import PrefixFolder, group_of

LONG = "A long prompt, which would take minutes to read again. " * 50


async def ask(client, deployment, chat_id):
    request = request_for(LONG, max_tokens=8).model_copy(update={"chat_id": chat_id})
    (result,) = await client.complete(deployment.id, request)
    return result


async def test_a_prefix_follows_its_layers_to_new_cuts_and_goes_with_its_chat_or_model(
    client, macs, model
):
    folders = [PrefixFolder.of(macs.home(name)) for name in ("node1", "node2")]
    await client.prefix_cache(clear=True)
    first = await ask(client, await deploy(client, model, "node1:0-1,node2:2-5"), "one")
    await stop_all(client)
    deployment = await deploy(client, model, "node2:0-3,node1:4-5")
    again, other = [await ask(client, deployment, chat) for chat in ("one", "two")]
    assert (first.cached_tokens, again.cached_tokens) == (0, 512)
    assert first.token_ids == again.token_ids == other.token_ids
    await stop_all(client)

    await eventually(lambda: all(len(list(f.path.glob("*/*/*"))) == 2 for f in folders))
    await client.forget_chat("one")
    assert [len(list(folder.path.glob("*/*/*"))) for folder in folders] == [1, 1]
    uses = await client.prefix_cache()
    assert [(use.node, use.used_bytes > 0) for use in uses] == [
        ("node1", True),
        ("node2", True),
        ("node3", False),
    ]
    await until(client, lambda status: not any(node.reserved_bytes for node in status.nodes))
    await client.delete_model(model)
    assert not any(use.used_bytes for use in await client.prefix_cache())


def plant(agent, asker, chat_id=None):
    group = group_of(ModelSource(ref="m"), asker.agent.identity.id, chat_id)
    return PrefixFolder.of(agent.home).create(f"{group}/0")


async def test_an_offline_mac_deletes_a_chat_later_and_unpairing_deletes_the_others_prompts(start):
    a, b = await start("a"), await start("b")
    await a.invite(b)
    port = int((await b.client.status()).this_mac.address.rpartition(":")[2])
    chat = plant(b, a, "chat")
    await b.stop()
    await until(a.client, lambda status: not status.node("b").online)
    await a.client.forget_chat("chat")
    assert chat.exists()
    b = await start("b", port=port)
    await eventually(lambda: not chat.exists(), timeout_s=60)

    own, theirs = [plant(a, a), plant(b, b)], [plant(a, b), plant(b, a)]
    await a.client.unpair("b")
    await eventually(lambda: not any(entry.exists() for entry in theirs))
    assert all(entry.exists() for entry in own)

from thunderloom.serving.load_balancing import ReplicaLoad, choose_replica

CHAT = "system: be brief. user: tell me about the sea and all that lives in it"


def test_a_conversation_returns_to_its_cache_while_there_is_room():
    cached, idle = (
        ReplicaLoad(running=1, recent_prompts=[CHAT]),
        ReplicaLoad(running=0, recent_prompts=[]),
    )
    assert choose_replica([idle, cached], 2, CHAT + " and more") == 1
    assert choose_replica([idle, cached], 1, CHAT + " and more") == 0


def test_a_new_conversation_goes_to_the_least_loaded_whatever_its_system_prompt():
    busy, fresh, stale = (ReplicaLoad(n, [CHAT], used) for n, used in ((1, 0), (0, 9), (0, 3)))
    assert choose_replica([busy, fresh, stale], 2, "system: be brief. user: hello") == 2


def test_a_request_waits_when_every_replica_is_full():
    assert choose_replica([ReplicaLoad(2, [])], 2, CHAT) is None

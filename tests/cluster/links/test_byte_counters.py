from thunderloom.cluster.links.byte_counters import carrying_interface

BEFORE = {"wifi": 5_000, "cable": 100}


def test_the_counters_override_the_expected_interface():
    assert (
        carrying_interface(BEFORE, {"wifi": 1_100_000, "cable": 900}, 1_000_000, "cable") == "wifi"
    )


def test_other_traffic_and_unchanged_counters_keep_the_expected_interface():
    assert (
        carrying_interface(BEFORE, {"wifi": 1_005_000, "cable": 3_000_000}, 1_000_000, "cable")
        == "cable"
    )
    assert carrying_interface(BEFORE, BEFORE, 1_000_000, "cable") == "cable"


def test_a_counter_may_wrap():
    assert (
        carrying_interface({"wifi": (1 << 32) - 10}, {"wifi": 999_990}, 1_000_000, None) == "wifi"
    )

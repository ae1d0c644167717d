from thunderloom.node.counters import carrier

BEFORE = {"wifi": 5_000, "cable": 100}


def test_the_counters_override_the_expected_interface():
    assert carrier(BEFORE, {"wifi": 1_100_000, "cable": 900}, 1_000_000, "cable") == "wifi"


def test_other_traffic_and_unchanged_counters_keep_the_expected_interface():
    assert carrier(BEFORE, {"wifi": 1_005_000, "cable": 3_000_000}, 1_000_000, "cable") == "cable"
    assert carrier(BEFORE, BEFORE, 1_000_000, "cable") == "cable"


def test_a_counter_may_wrap():
    assert carrier({"wifi": (1 << 32) - 10}, {"wifi": 999_990}, 1_000_000, None) == "wifi"

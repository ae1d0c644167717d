"""The soak's short form, with the faults that only it has a network for."""

import pytest

from tests.soak.soak import soak
from tests.support.network import can_make_namespaces

pytestmark = pytest.mark.skipif(not can_make_namespaces(), reason="needs root on Linux")


def test_replies_go_on_through_a_reset_a_move_and_a_partition(tmp_path, tiny_model):
    kinds = ["reset_a_connection", "move_layers", "partition"]
    counts = soak(tmp_path, tiny_model, kinds, clients=6, seed=0)
    assert counts["of those, through a fault"] > 0

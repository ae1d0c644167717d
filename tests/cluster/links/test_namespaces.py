"""Two agents on separate hosts, joined by one cable of known speed."""

import pytest

from tests.support import namespaces
from tests.support.network import can_make_namespaces
from tests.support.reference import greedy_tokens

pytestmark = pytest.mark.skipif(not can_make_namespaces(), reason="needs root on Linux")

MESSAGE = "Summarise this. " + "The keeper climbed the stairs and lit the lamp. " * 24


def test_hosts_find_each_other_answer_and_count_their_bytes(tmp_path, smollm, smollm_folder):
    with namespaces.agents_on_a_cable(tmp_path) as cable:
        near_view, far_view = namespaces.find_each_other(cable)
        assert near_view.nearby[0].addresses == (f"{namespaces.FAR_ADDRESS}:52730",)
        assert far_view.nearby[0].name == "near"
        result, plotted, counted, link = namespaces.ask_and_count(
            cable, smollm, "far:0-14,near:15-29", MESSAGE, max_tokens=16
        )
    assert result.token_ids == greedy_tokens(smollm_folder, MESSAGE, 16)[: result.completion_tokens]
    assert plotted == pytest.approx(counted, rel=0.1)
    assert link.interface == "to-near"
    assert link.capacity_bytes_per_s * 8e-6 < 1.2 * namespaces.MEGABITS  # a bare veth gives 10,000

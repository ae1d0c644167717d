import json

import pytest

from thunderloom.domain.chips import find_chip
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.units import GB
from thunderloom.models.planner_inputs.cluster_files import parse_cluster, read_cluster
from thunderloom.models.planner_inputs.presets import chip_presets, cluster_presets, link_presets
from thunderloom.models.planner_inputs.simulated_cluster import simulate_cluster


def described(count=2, chip="M3 Ultra", memory_gb=512, **fields):
    nodes = [{"name": name, "chip": chip, "memory_gb": memory_gb} for name in "abcdef"[:count]]
    return {"nodes": nodes, "link": "thunderbolt5-rdma"} | fields


def simulated(**fields):
    return simulate_cluster(parse_cluster(json.dumps(described(**fields)).encode()))


def test_every_preset_is_found_by_its_name():
    assert all(find_chip(f"Apple {chip.name}".upper()) == chip for chip in chip_presets())
    assert all(simulated(link=link.title) == simulated(link=link.name) for link in link_presets())
    assert [len(simulate_cluster(read_cluster(item.name)).nodes) for item in cluster_presets()] == [
        4,
        8,
    ]


def test_a_binned_chip_is_identified_by_its_cpu_or_its_memory():
    assert find_chip("Apple M4 Max").bandwidth_gb_per_s == 546
    assert find_chip("Apple M4 Max", cpu_cores=14).bandwidth_gb_per_s == 410
    assert find_chip("m3max", memory_gb=96).bandwidth_gb_per_s == 300
    assert find_chip("M3 Ultra (60-core GPU)").gpu_cores == 60


def test_rates_are_in_bytes():
    for name, rate in [("Ethernet 2.5", 2.5e9 / 8), ("25GbE", 25e9 / 8), ("pcie", 64e9)]:
        assert simulated(link=name).links[0].capacity_bytes_per_s == pytest.approx(rate, rel=0.07)


@pytest.mark.parametrize(("memory_gb", "usable_gb"), [(24, 16), (64, 48), (512, 384)])
def test_memory_is_what_macos_lets_the_gpu_use(memory_gb, usable_gb):
    assert simulated(memory_gb=memory_gb).nodes[0].usable_bytes == usable_gb * GB


@pytest.mark.parametrize(
    ("topology", "relays"), [("mesh", ""), ("ring", "a"), ("chain", "cd"), ("star", "a")]
)
def test_macs_without_a_cable_between_them_are_relayed(topology, relays):
    status = simulated(count=5, topology=topology)
    there, back = status.link("b", "e"), status.link("e", "b")
    assert there.via == back.via[::-1] == tuple(relays)
    assert there.rdma == (not relays)


def test_an_ethernet_star_is_a_switch():
    assert not any(link.via for link in simulated(count=4, link="10gbe", topology="star").links)


def test_thunderbolt_4_chips_never_get_rdma():
    status = simulated(chip="M2 Ultra")
    assert status.links == simulated(chip="M2 Ultra", link="thunderbolt4").links
    assert "no RDMA" in status.warnings[0].cause


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_values_ignore_case_and_spacing_and_comments_are_skipped(tmp_path, encoding):
    text = """{"version": 1, "link": " Thunderbolt 5 RDMA", "topology": "Chain", "$schema": "",
      "nodes": [{"name": " a ", "chip": "apple m3  ultra", "memory_gb": 512, "usable_gb": null},
                {"name": "b", "chip": "M3 Ultra", "memory_gb": 512.0, "note": "upstairs"}]}"""
    (tmp_path / "c.json").write_text(text, encoding, newline="\r\n")
    assert simulate_cluster(read_cluster(tmp_path / "c.json")) == simulated(topology="chain")
    (tmp_path / "c.json").write_text(text.replace(" a ", "Zoe\u0301"), encoding)
    assert read_cluster(f"'{tmp_path}/c.json' ").nodes[0].name == "Zoé"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("{", "not valid JSON.*line 1"),
        ("[" * 100_000, "not valid JSON"),
        ("[]", "not a JSON object"),
        ('{"link": "wifi", "link": "pcie"}', "given twice"),
        (described(nodes=[]), "no list of nodes"),
        (described(version=2), "Update Thunderloom"),
        (described(links="wifi"), "'links'.*Its fields are"),
        (described(Link="wifi"), "unknown field, 'Link'"),
        (described(nodes=[{"chip": "M1", "memoryGB": 8}]), "Node 1 .*'memoryGB'.*memory_gb"),
        (described(nodes=[3]), "nodes.0.*object"),
        (described(memory_gb="512 GB"), "memory_gb.*number"),
        (described(link="string"), "no preset.*thunderbolt5-rdma"),
        (described(topology="blob"), "topology.*'ring'"),
        (described(chip="M9"), "no preset.*M3 Ultra"),
        (described(memory_gb=0), "memory_gb"),
        (described(memory_gb=True), "memory_gb"),
        (described(memory_gb=float("nan")), "memory_gb.*finite"),
        (described(nodes=described(1)["nodes"] * 2), "More than one Mac is called a"),
        (described(nodes=[{"chip": "M1", "memory_gb": 8}] * 33), "at most 32"),
        (described(nodes=[{"chip": "M1", "memory_gb": 8, "usable_gb": 9}]), "cannot be usable"),
        (described(nodes=[{"name": "a:b", "chip": "M1", "memory_gb": 8}]), "Call it 'a b'"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_mistakes_name_the_file_the_cause_and_the_fix(tmp_path, content, words):
    (tmp_path / "c.json").write_text(content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(ThunderloomError, match=rf"c\.json: .*{words}"):
        read_cluster(tmp_path / "c.json")


def test_a_file_in_another_encoding_says_how_to_save_it():
    with pytest.raises(ThunderloomError, match=r"not UTF-8.*Save it again"):
        parse_cluster('{"note": "Zoé"}'.encode("mac-roman"))


def test_a_missing_file_lists_the_presets(tmp_path):
    with pytest.raises(ThunderloomError, match=r"No such file.*four-studios"):
        read_cluster(tmp_path / "absent.json")

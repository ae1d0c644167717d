"""`thunderloom plan`, on a simulated cluster."""

import json
import subprocess
import sys

import pytest

from thunderloom.cli.main import main

STUDIOS = {
    "nodes": [{"name": f"node{n}", "chip": "M3 Ultra", "memory_gb": 256} for n in (1, 2)],
    "link": "thunderbolt5-rdma",
    "topology": "mesh",
}


@pytest.fixture
def cluster(tmp_path):
    path = tmp_path / "cluster.json"
    path.write_text(json.dumps(STUDIOS))
    return str(path)


@pytest.fixture
def plan(cluster, monkeypatch, capsys):
    def run(*flags, model="llama-3.1-8b", code=0):
        monkeypatch.setattr(
            sys, "argv", ["thunderloom", "plan", model, "--cluster", cluster, *flags]
        )
        with pytest.raises(SystemExit) as ended:
            main()
        printed = capsys.readouterr()
        assert ended.value.code == code, printed.err
        if code:
            assert not printed.out
            return printed.err
        return json.loads(printed.out) if "--json" in flags else printed.out

    return run


def test_the_best_plan_comes_first_with_its_speeds_and_memory(plan):
    plans = plan("--json", "--bits=4")["plans"]
    speeds = [each["decode_tokens_per_second"] for each in plans]
    assert speeds == sorted(speeds, reverse=True)
    first = plans[0]
    assert (first["plan"], first["fits"], first["problems"]) == ("node1:0-31", True, [])
    assert first["prefill_tokens_per_second"] > first["decode_tokens_per_second"]
    assert first["memory"][0]["total_bytes"] < first["memory"][0]["free_bytes"]
    assert "Speeds are estimates" in plan()


def test_a_given_context_is_full_unless_the_prompt_is_given_too(plan):
    def decode(*flags):
        return plan("--json", "--plan=node1:0-31", *flags)["plans"][0]["decode_tokens_per_second"]

    assert decode("--context=65536") < decode("--context=65536", "--prompt-tokens=1024") == decode()


@pytest.mark.parametrize("flags", [["--bits=16"], ["--bits=2", "--context=200000"]])
def test_a_plan_that_does_not_fit_is_still_shown(plan, flags):
    first = plan("--json", *flags, model="llama-3.1-405b")["plans"][0]
    assert not first["fits"]
    assert first["problems"][0]["fix"]
    assert first["decode_tokens_per_second"] > 0


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--plan=node1:0-9"], "No node holds layers 10-31"),
        (["--plan=node3:0-31"], "No paired node is called node3"),
        (["--pin=node1"], "not a pin"),
        (["--pin=32=node1"], "has layers 0-31"),
        (["--pin=0=node1", "--plan=node1:0-31"], "nothing to search for"),
        (["--context=512", "--prompt-tokens=513"], "overflows"),
        (["--strategy=hybrid"], "at least 3 Macs"),
    ],
)
def test_a_mistake_is_explained(plan, flags, words):
    assert words in plan("--json", *flags, code=2)


def test_it_needs_neither_mlx_nor_a_network(cluster):
    script = (
        "import socket, sys; sys.modules['mlx'] = socket.socket.connect = None\n"
        "from thunderloom.cli.main import main; main()"
    )
    command = [sys.executable, "-c", script, "plan", "kimi-k2", "--cluster", cluster]
    subprocess.run(command, check=True, capture_output=True)


def test_what_plan_prints_as_json_can_be_given_back_as_a_plan_file(plan, tmp_path):
    saved = tmp_path / "my plan.json"
    chosen = plan("--json", "--plan", "node2:0-9,node1:10-31")
    saved.write_text(json.dumps(chosen), encoding="utf-8-sig")
    assert plan("--json", "--plan", str(saved)) == chosen
    assert "no plan file" in plan("--plan", str(tmp_path / "lost.txt"), code=2)

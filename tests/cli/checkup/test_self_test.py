"""How the self-test fails. tests/app/settings/test_self_test.py runs it whole."""

from pathlib import Path

import mlx.core as mx
import pytest
from mlx_lm.utils import load_model
from tokenizers import Tokenizer

from thunderloom.cli.checkup import inference_check, self_test
from thunderloom.cli.checkup.doctor import show_checks
from thunderloom.domain.doctor import DoctorCheck
from thunderloom.domain.problem import ThunderloomError
from thunderloom.engine.self_test_model import write_self_test_model
from thunderloom.protocol.home import Home


def test_the_self_test_models_tokens_vary_and_no_rounding_could_change_one(tmp_path):
    specimen = write_self_test_model(tmp_path)
    prompt = Tokenizer.from_file(str(tmp_path / "tokenizer.json")).encode(specimen.prompt).ids
    logits = load_model(tmp_path)[0](mx.array([[*prompt, *specimen.token_ids]]))
    ranked = mx.sort(logits[0, len(prompt) - 1 : -1])
    assert (ranked[:, -1] - ranked[:, -2]).min() > 0.05
    assert len(set(specimen.token_ids)) > 8


def test_one_wrong_token_is_a_failure():
    check = inference_check.compare("Tensor", "Two workers", (4, 5, 7), (4, 5, 6))
    assert check.level == "fail"
    assert "(4, 5, 7), but mlx-lm gives (4, 5, 6)" in check.text


async def test_a_broken_mlx_and_broken_bonjour_fail_and_are_reported(tmp_path, monkeypatch):
    async def broken_bonjour(*_):
        yield DoctorCheck.of("note", "Bonjour", "This Mac cannot discover itself.")

    (tmp_path / "mlx.py").write_text("raise ImportError('libmlx is damaged')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.setattr(self_test, "run_checks", broken_bonjour)
    assert not await show_checks(self_test.run_self_test(Home.default(), None, None))
    report = Home.default().self_test_report.read_text()
    assert "Failed: Bonjour, Model\n" in report
    assert "libmlx is damaged" in report


def test_a_report_has_logs_only_after_a_failure_and_hides_the_home_folder():
    logs = {"node1/worker.log": f"\x1b[2J{Path.home()}/x.py failed", "node1/start.log": ""}
    failed = self_test.describe([DoctorCheck.of("fail", "Tensor", "It hung.")], logs)
    assert failed.endswith("fail Tensor: It hung.\n\n--- node1/worker.log\n[2J~/x.py failed\n")
    assert "worker.log" not in self_test.describe([DoctorCheck.of("ok", "Tensor", "It ran.")], logs)


async def test_a_report_that_cannot_be_written_is_refused_before_the_test_runs(tmp_path):
    with pytest.raises(ThunderloomError, match="Name another file"):
        await anext(self_test.run_self_test(Home.default(), None, tmp_path / "no" / "report.txt"))

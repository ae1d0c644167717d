"""The Models screen and `thunderloom models`, which share three real agents and a fake Hub."""

import json
import shutil

import pytest
from huggingface_hub import constants
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest

from tests.app.driving import answer_sheet, choose, click, press, sheet, until, visible_text
from tests.support.cluster import in_process
from tests.support.fake_hub import TOKEN, serving_hub
from tests.support.separate_disks import three_macs
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.units import format_bytes
from thunderloom_app.views.commands import Command, Submenu

WEIGHTS = "model.safetensors"


@pytest.fixture(scope="module")
def hub():
    with serving_hub() as hub:
        yield hub


@pytest.fixture(scope="module")
def macs(tmp_path_factory, hub, tiny_model):
    folder = tmp_path_factory.mktemp("macs")
    shutil.copytree(tiny_model, folder / "node2" / ".lmstudio" / "models" / "lab" / "Tiny-4bit")
    with three_macs(folder, hub.url) as macs:
        yield macs


@pytest.fixture
def window(open_window, macs):
    window = open_window(macs.home("node1"))
    window.commands[Command.SHOW_MODELS].trigger()
    return window


@pytest.fixture
def models(macs, monkeypatch):
    monkeypatch.setenv("THUNDERLOOM_HOME", str(macs.home("node1").path))
    return lambda *arguments, **options: in_process("models", *arguments, **options)


def look_up(page, text):
    page.field.setText(text)
    QTest.keyClick(page.field, Qt.Key.Key_Return)


def checked_row(page, ref):
    """The cells of the selected row, once it is `ref` and its fit is known."""
    until(lambda: (row := page.list.chosen) and row.ref == ref and row.fit_state != "pending")
    return page.list.chosen.cells


def badges(page):
    return [badge.text for badge in page.details.badges.badges]


def test_the_catalogue_shows_what_fits_before_any_download(window, hub):
    page, requests = window.models, hub.requests
    page.field.setText("kimi k2 instruct")
    _, size, fit, _, _, stored = checked_row(page, "mlx-community/Kimi-K2-Instruct-4bit")
    assert (size, fit.endswith("GB short"), stored) == ("538 GB", True, "")
    assert "short of it" in visible_text(page.details)
    assert hub.requests == requests
    hub.troubles += [(429, {})] * 3  # one for each Mac
    press(page.details, "Check Its Files")
    until(lambda: badges(page) == ["Not checked"])
    assert "rate limit" in visible_text(page.details)
    assert page.details.download.isEnabled()
    page.field.setText("no such thing")
    assert "Nothing here matches" in visible_text(page.empty_state)


def test_a_search_that_fails_says_so(window, hub, monkeypatch):
    monkeypatch.setattr(constants, "ENDPOINT", hub.url)  # which has no search
    look_up(window.models, "qwen")
    until(
        lambda: (
            "Hugging Face" in visible_text(window.models.empty_state)
            and window.state.model_search.problems
        )
    )
    press(window.models.empty_state, "Try Again")
    assert "Searching" in visible_text(window.models.empty_state)


def test_a_model_in_another_macs_lm_studio_is_offered_but_never_deleted(window, models):
    window.commands[Command.STORED_MODELS].trigger()
    label, _, fit, _, _, stored = checked_row(window.models, "lab/Tiny-4bit")
    assert (label, fit.split()[0], stored) == ("4-bit · lab", "Fits", "node2")
    until(lambda: badges(window.models) == ["Loads"])  # from that Mac's files, with no Hub
    assert not window.models.details.delete.isVisible()
    with pytest.raises(ThunderloomError, match="Other folders are never changed"):
        models("delete", "Tiny-4bit", "--yes")
    click(window.models.details.use)
    until(lambda: window.placement.isVisible() and window.state.plan_draft.placement)
    assert window.state.plan_draft.model == "lab/Tiny-4bit"


def test_a_model_on_the_hub_is_checked_without_its_weights(window, hub, models, tiny_model):
    page, ref = window.models, hub.add("org/thinker", tiny_model)
    hub.models[ref]["chat_template.jinja"] = b"{{ tools | tojson }}<tool_call><think>"
    look_up(page, ref)
    until(lambda: badges(page) == ["Loads", "Tools", "Reasoning"])
    assert page.details.download.isEnabled()
    assert json.loads(models("check", ref, "--json"))["tools"]
    assert hub.sent[ref, WEIGHTS] < len(hub.models[ref][WEIGHTS]) / 10
    assert not hub.sent[ref, "tokenizer.json"]


def test_a_model_that_cannot_load_is_not_downloaded(window, hub, models, tiny_model):
    page, ref = window.models, hub.add("org/unknown", tiny_model)
    hub.models[ref]["config.json"] = b'{"model_type": "unheard_of"}'
    look_up(page, ref)
    until(lambda: badges(page) == ["Cannot load"])
    assert page.details.download.isVisible()
    assert not page.details.download.isEnabled()
    with pytest.raises(ThunderloomError, match="unheard_of") as refusal:
        models("download", ref)
    assert str(refusal.value) in visible_text(page.details)
    assert hub.sent[ref, WEIGHTS] < len(hub.models[ref][WEIGHTS]) / 10


def test_a_gated_model_is_downloaded_paused_copied_and_deleted(window, hub, tiny_model):
    page, model_store, ref = (
        window.models,
        window.state.model_store,
        hub.add("org/gated", tiny_model),
    )
    hub.gated.add(ref)
    hub.holds[ref, WEIGHTS] = 1 << 20
    look_up(page, f" https://huggingface.co/{ref}/tree/main ")
    assert checked_row(page, ref)[2] == "Needs a token"
    press(page.details, "Add Token…")
    answer_sheet(window, "short")
    until(lambda: "not a Hugging Face token" in visible_text(sheet(window)))
    answer_sheet(window, TOKEN)
    until(lambda: page.list.chosen.fit_state == "fits")

    choose(window, Submenu.DOWNLOAD_TO, "node3")
    until(lambda: any(each.done_bytes for each in model_store.transfers))
    (row,) = (row for (mac, _), row in page.transfers.list.rows.items() if mac == "node3")
    click(row.pause)
    until(lambda: "paused" in visible_text(page.transfers))
    del hub.holds[ref, WEIGHTS]
    window.commands[Command.RESUME_DOWNLOADS].trigger()
    until(lambda: "node3: whole" in visible_text(page.details) and not page.transfers.isVisible())

    click(page.details.delete)
    press(sheet(window), "Delete")
    until(lambda: ref not in model_store.copies)
    window.commands[Command.FORGET_TOKEN].trigger()
    until(lambda: not model_store.inventory.of_node("node1").has_token)


def test_the_commands_download_cancel_move_and_delete(models, hub, tiny_model, tmp_path):
    ref = hub.add("org/open", tiny_model)
    (found,) = json.loads(models("search", ref, "--json"))["models"]
    assert [(each["ref"], each["fits"]) for each in found["variants"]] == [(ref, True)]

    hub.holds[ref, WEIGHTS] = 1 << 20
    models("download", ref, "--node", "node2", "--no-wait")
    assert models("pause") == f"Paused {ref} on node2.\n"
    assert "paused" in models()
    assert models("cancel", "open") == f"Cancelled {ref} on node2.\n"
    del hub.holds[ref, WEIGHTS]
    assert "node2: whole" in models("download", ref, "--node", "node2")

    disk = tmp_path / "External Disk"
    disk.mkdir()
    shelves = json.loads(models("store", disk, "--node", "node2", "--json"))["shelves"]
    assert shelves[1]["used_bytes"] >= hub.size(ref)
    assert list(disk.rglob(WEIGHTS))
    assert "freed" in models("delete", "open", "--yes")
    assert not list(disk.rglob(WEIGHTS))
    with pytest.raises(ThunderloomError, match="No token was given"):
        models("token", typed="\n")


def test_a_model_is_updated_from_the_window_and_the_terminal(
    window, models, hub, tiny_model, tmp_path
):
    page, ref = window.models, hub.add("org/revised", tiny_model)
    newer = shutil.copytree(tiny_model, tmp_path / "newer")
    models("download", ref, "--node", "node2")
    look_up(page, ref)
    until(lambda: "node2: whole" in visible_text(page.details))
    press(page.details, "Update")
    until(lambda: f"{ref} is up to date." in visible_text(page.notices))

    (newer / "generation_config.json").write_text("{}")
    hub.add(ref, newer, "6" * 40)
    press(page.details, "Update")
    until(lambda: "has a newer revision, 66666666." in visible_text(page.notices))
    until(lambda: "node2: whole, revision 66666666" in visible_text(page.details))
    assert models("update", "revised") == f"{ref} is up to date.\n"

    (newer / "generation_config.json").write_text('{"temperature": 0.5}')
    hub.add(ref, newer, "7" * 40)
    assert models("update", ref).endswith("77777777.\nIt is downloaded.\n")
    models("delete", ref, "--yes")


def test_pruning_shows_what_it_frees_and_keeps_one_copy(window, models, hub, tiny_model):
    ref, model_store = hub.add("org/twice", tiny_model), window.state.model_store
    models("download", ref, "--node", "node1", "--node", "node2")
    size = format_bytes(hub.size(ref))
    assert f"would free {size}" in models("prune", "--dry-run")

    until(lambda: ref in model_store.copies)
    window.commands[Command.PRUNE].trigger()
    assert f"spare copy, {size}" in visible_text(sheet(window))
    press(sheet(window), "Prune")
    until(lambda: [copy.node for copy in model_store.copies[ref].copies] == ["node1"])
    assert models("prune", "--yes") == "Nothing is unused.\n"


def test_the_catalogue_command_checks_the_fit_on_a_simulated_cluster():
    listed = in_process(
        "models", "catalogue", "kimi", "instruct", "--cluster", "eight-studios", "--json"
    )
    ((variant,),) = (model["variants"] for model in json.loads(listed)["models"])
    assert variant["fits"]
    assert len(variant["macs"]) > 1
    assert variant["decode_tokens_per_second"] > 0 < variant["longest_context"]

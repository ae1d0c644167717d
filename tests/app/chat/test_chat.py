"""Chatting with a tiny random model on two real agents."""

import os
import shutil
import signal

import pytest
from PySide6.QtGui import QGuiApplication

from tests.app.driving import choose, click, press, send_message, sheet, until, visible_text
from thunderloom.domain.deployment import DeployRequest
from thunderloom.domain.plan import Plan
from thunderloom.domain.sampling import Sampling
from thunderloom_app.state.chat.chat import ChatSettings
from thunderloom_app.state.chat.prompt import reply_request
from thunderloom_app.state.chat.store import ChatStore
from thunderloom_app.views.commands import Command, Submenu

ENDLESS = ChatSettings(sampling=Sampling(temperature=0))
BRIEF = ChatSettings(sampling=Sampling(temperature=0, max_tokens=4))


@pytest.fixture
def conversation(window, tiny_model):
    if not window.state.deployments.live:  # on both Macs, which the best plan would not use
        window.state.deployments.deploy(DeployRequest(model=str(tiny_model), spread=True))
        until(lambda: window.state.deployments.live)
    window.state.run_model(str(tiny_model))
    until(lambda: window.state.conversation.can_send)
    window.state.conversation.configure(BRIEF)
    return window.state.conversation


def exchange(window, text):
    send_message(window, text)
    return last_reply(window)


def last_reply(window):
    until(lambda: not (window.state.conversation.reply or window.state.conversation.chat.pending))
    return window.state.conversation.chat.turns[-1]


def start_endless_reply(window):
    window.state.conversation.configure(ENDLESS)
    send_message(window, "Go on")
    until(lambda: window.state.conversation.chat.turns[-1].text)


def test_settings_are_checked_and_then_shape_the_reply(window, conversation):
    window.commands[Command.CHAT_SETTINGS].trigger()
    settings = sheet(window)
    settings.prompt.setText("Be brief.")
    settings.fields["max_tokens"].setText("lots")
    press(settings, "Save")
    assert "Longest reply should be a whole number" in visible_text(settings)
    settings.fields["max_tokens"].setText("3")
    settings.fields["min_tokens"].setText("4")
    press(settings, "Save")
    assert settings.fields["min_tokens"].isVisible()
    settings.fields["min_tokens"].setText("3")
    press(settings, "Off")
    press(settings, "Save")
    reply = exchange(window, "Hello")
    assert "3 tokens · reached the length limit" in visible_text(window.chat.transcript)
    request = reply_request(conversation.chat, reply, sees_pictures=False)
    assert (request.messages[0].content, request.thinking) == ("Be brief.", False)
    assert "System prompt: Be brief." in visible_text(window.chat)
    window.commands[Command.NEW_CHAT].trigger()
    assert conversation.chat.settings == ChatSettings()


def test_the_chat_continues_from_the_alternative_shown(window, conversation, cluster):
    sampling = Sampling(seed=1, temperature=5, max_tokens=4, num_sequences=3, logprobs=2)
    conversation.configure(ChatSettings(sampling=sampling))
    parent = exchange(window, "Hello").parent
    first, second, _ = conversation.chat.versions(parent)
    assert first.text != second.text
    *_, view = window.chat.transcript.turns.rows.values()
    click(view.probabilities_toggle)
    click(view.pager.forward)
    assert "Version 2 of 3" in visible_text(view)
    assert conversation.chat.turns[-1] == second
    rows = view.probabilities.list
    assert rows.count() == 4
    assert f"id {second.logprobs[0].id}\n" in rows.item(0).text()
    window.state.close()
    assert ChatStore(cluster.path / "chats.sqlite").load(conversation.chat.id) == conversation.chat


def test_stopping_among_alternatives_keeps_those_already_generated(window, conversation):
    sampling = Sampling(min_tokens=30, max_tokens=30, num_sequences=16)
    conversation.configure(ChatSettings(sampling=sampling))
    send_message(window, "Hello")
    until(lambda: len(conversation.chat.all_turns) > 2)
    click(window.chat.composer.stop)
    reply = last_reply(window)
    versions = conversation.chat.versions(reply.parent)
    assert (reply, reply.finish_reason) == (versions[0], "max_tokens")
    assert all(each.completion_tokens and each.finish_reason for each in versions)


def test_a_beam_search_shows_progress_and_can_be_stopped(window, conversation):
    conversation.configure(ChatSettings(sampling=Sampling(num_beams=2, min_tokens=1 << 20)))
    send_message(window, "Hello")
    until(lambda: "Searching 2 beams" in visible_text(window.chat.transcript))
    click(window.chat.composer.stop)
    assert last_reply(window).finish_reason == "cancelled"
    conversation.configure(ChatSettings(sampling=Sampling(num_beams=2, max_tokens=3)))
    assert exchange(window, "Again").completion_tokens == 3


def test_a_running_card_counts_what_its_worker_holds(window, conversation):
    until(lambda: window.state.plan_draft.is_applied)
    for worker in window.state.deployments.active.workers:
        card = window.placement.board.grid.cards[worker.node]
        assert card.summary.footprint.weight_bytes == worker.weight_bytes
    choose(window, Submenu.CONCURRENCY, "4")
    assert window.state.plan_draft.placement.request.concurrency == 4


def test_editing_and_regenerating_add_versions(window, conversation):
    exchange(window, "One")
    exchange(window, "Two")
    original = conversation.chat.turns
    message = window.chat.transcript.turns.rows[0, "user"]
    click(message.edit)
    assert window.chat.composer.field.toPlainText() == "One"
    reply = exchange(window, "Three")
    window.commands[Command.REGENERATE].trigger()
    assert conversation.reply is not None
    assert last_reply(window).text == reply.text
    assert [turn.text for turn in conversation.chat.turns] == ["Three", reply.text]
    assert len(conversation.chat.versions(reply.parent)) == 2
    window.commands[Command.COPY_REPLY].trigger()
    assert QGuiApplication.clipboard().text() == reply.text
    click(message.pager.back)
    assert conversation.chat.turns == original


def test_a_reply_that_reached_its_limit_is_continued(window, conversation):
    first = exchange(window, "Hello")
    press(window.chat.transcript, "Continue")
    whole = last_reply(window)
    assert (whole.id, whole.completion_tokens) == (first.id, 8)
    assert whole.text[: len(first.text)] == first.text != whole.text


def test_a_full_context_offers_to_leave_out_old_messages_or_to_grow(window, tiny_model):
    state, composer, meter = window.state, window.chat.composer, window.state.context_meter
    state.deployments.deploy(DeployRequest(model=str(tiny_model), context_tokens=256))
    until(lambda: meter.usage and meter.usage.context_tokens == 256)
    state.conversation.configure(BRIEF)
    exchange(window, "word " * 120)
    composer.field.setPlainText("word " * 120)
    until(
        lambda: (
            "has filled the context" in visible_text(window.chat) and not meter.usage.is_estimate
        )
    )
    assert not composer.send.isEnabled()
    click(window.chat.offers.leave_out)
    until(lambda: "no longer sees the messages above" in visible_text(window.chat.transcript))
    counted = until(lambda: not meter.usage.is_estimate and meter.usage.tokens)
    click(composer.send)
    assert last_reply(window).prompt_tokens == pytest.approx(counted, abs=2)

    press(window.chat.transcript, "Include")
    press(window.chat.offers, "Use 512")
    until(lambda: meter.usage and meter.usage.context_tokens == 512)
    assert exchange(window, "More").prompt_tokens > 256
    state.deployments.stop(state.conversation.deployment)
    until(lambda: "loads when you send a message" in visible_text(window.chat.status))
    assert exchange(window, "Again").text
    loaded = state.conversation.deployment
    assert (loaded.on_demand, loaded.workload.context_tokens) == (True, 512)

    click(window.sidebar.screens[Command.SHOW_API])
    card = window.api.on_demand
    click(card.switch)
    choose(window, Submenu.IDLE_UNLOAD, "After 1 h Idle")
    until(lambda: state.api.state.settings.idle_unload_s == 3600)
    assert state.api.state.settings.on_demand
    press(card, "Unload")
    until(lambda: state.conversation.is_loadable)
    state.conversation.new()
    choose(window, Submenu.CHAT_MODEL, loaded.name)
    until(lambda: loaded.model in state.on_demand.progress and state.deployments.all)
    state.deployments.stop(state.conversation.deployment)
    until(lambda: "was stopped" in visible_text(window.chat.offers))
    state.api.change(on_demand=False)
    until(lambda: not (state.api.state.settings.on_demand or state.deployments.all))


def test_stop_keeps_the_text_so_far(window, conversation):
    start_endless_reply(window)
    click(window.chat.composer.stop)
    reply = last_reply(window)
    assert reply.text
    assert reply.finish_reason == "cancelled"


def test_the_chat_picks_one_of_several_deployed_models(window, conversation, tiny_model, tmp_path):
    second, deployments = shutil.copytree(tiny_model, tmp_path / "second"), window.state.deployments
    window.state.run_model(str(second))
    until(lambda: [deployment.state for deployment in deployments.all] == ["ready", "ready"])
    assert exchange(window, "One").model == str(second)
    deployments.activate(str(tiny_model))
    assert exchange(window, "Two").model == str(second)
    choose(window, Submenu.CHAT_MODEL, tiny_model.name)
    assert exchange(window, "Three").model == str(tiny_model)
    assert "second · " in visible_text(window.chat.transcript)
    until(lambda: not any(each.is_answering for each in deployments.all))  # or Stop would ask
    click(window.placement.toolbar.stop)
    until(lambda: [deployment.model for deployment in deployments.all] == [str(tiny_model)])


def test_apply_moves_a_boundary_during_a_reply(window, conversation):
    plan_draft = window.state.plan_draft
    start_endless_reply(window)
    first, second = until(lambda: plan_draft.is_applied and plan_draft.running).plan.nodes
    plan_draft.edit(moved := Plan.parse(f"{first}:0,{second}:1-5"))
    click(window.placement.toolbar.apply)
    until(lambda: (plan_draft.running.state, plan_draft.running.plan) == ("ready", moved))
    before = conversation.chat.turns[-1]
    until(lambda: conversation.chat.turns[-1].completion_tokens > before.completion_tokens)
    assert conversation.chat.turns[-1].text.startswith(before.text)


def test_a_reply_survives_a_worker_crash_and_keeps_its_text_if_the_model_is_stopped(
    window, conversation, cluster
):
    start_endless_reply(window)
    workers = window.state.deployments.active.workers
    os.kill(next(worker.pid for worker in workers if worker.node == "mini"), signal.SIGKILL)
    until(lambda: "The worker on mini was killed" in visible_text(window.chat.transcript))
    paused = conversation.chat.turns[-1]
    until(lambda: "Recovering. The worker on mini" in visible_text(window.placement.notices))
    until(lambda: conversation.chat.turns[-1].completion_tokens > paused.completion_tokens)
    until(lambda: "was killed" not in visible_text(window.chat.transcript))

    window.state.deployments.stop(window.state.deployments.active)
    reply = last_reply(window)
    assert reply.text.startswith(paused.text)
    assert "stopped" in reply.error
    window.state.close()
    assert ChatStore(cluster.path / "chats.sqlite").load(conversation.chat.id).turns[-1] == reply

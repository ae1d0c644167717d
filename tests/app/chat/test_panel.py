"""The chat panel, driven by mouse and keyboard, with replies that the test plays."""

import pytest
from PySide6.QtCore import QMimeData, QPointF, Qt, QUrl
from PySide6.QtGui import QDropEvent, QGuiApplication, QImage
from PySide6.QtTest import QTest

from tests.app.driving import (
    WindowInput,
    answer_sheet,
    choose,
    click,
    menu_item,
    press,
    send_message,
    sheet,
    until,
    visible_text,
)
from tests.support.chats import PlayedAgent, chat_of, deployment_of
from thunderloom.protocol.home import Home
from thunderloom_app.views.chat.text_view import TextView
from thunderloom_app.views.commands import Command, Submenu
from thunderloom_app.views.controls.dialogs import Sheet


@pytest.fixture
def agent():
    return PlayedAgent()


@pytest.fixture
def launch(open_window, agent):
    def launch():
        window = open_window(Home.default(), connect=False)
        window.state.replies._agent = agent
        window.state.history.search("")
        window.state.conversation.start()
        run(window, deployment_of("org/text"), deployment_of("org/eyes", sees_pictures=True))
        return window

    return launch


@pytest.fixture
def window(launch):
    return launch()


def run(window, *deployments):
    window.state.deployments.all, window.state.deployments.phase = deployments, "connected"
    window.state.deployments.changed.emit()


def contents(reply):
    return [message.content for message in reply.request.messages]


def test_a_message_sent_during_a_reply_waits_and_both_go_on_in_the_background(window, agent):
    person, field = WindowInput(window), window.chat.composer.field
    for text in ("One", "Two"):
        person.type(text)
        QTest.keyClick(field, Qt.Key.Key_Return)
    person.type("Three")
    until(lambda: "Waiting for the reply above" in visible_text(window.chat.transcript))
    first = window.state.conversation.chat.id
    window.commands[Command.NEW_CHAT].trigger()
    assert field.toPlainText() == ""

    (reply,) = agent.replies
    reply.write("Eins")
    reply.finish()
    assert [contents(each) for each in agent.replies] == [["One", "Eins", "Two"]]
    window.state.conversation.open_saved(first)
    assert field.toPlainText() == "Three"
    run(window, deployment_of("org/text", "changing"))
    until(lambda: "changing its plan" in visible_text(window.chat.transcript))


def test_the_next_launch_reopens_the_chat_with_its_edit_and_finishes_its_reply(launch, agent):
    window = launch()
    choose(window, Submenu.CHAT_MODEL, "eyes")
    send_message(window, "One")
    agent.replies[0].write("Ei")
    window.chat.composer.field.setPlainText("A draft")
    window.commands[Command.EDIT_MESSAGE].trigger()
    window.chat.composer.field.setPlainText("An edit")
    window.commands[Command.FILL_WINDOW].trigger()
    window.state.close()

    window = launch()
    window.show_last_screen()
    assert not window.sidebar.isVisible()
    assert window.chat.history_list.isVisible()
    field = window.chat.composer.field
    until(lambda: field.toPlainText() == "An edit" and len(agent.replies) == 2)
    resumed = agent.replies[-1]
    assert (resumed.deployment_id, contents(resumed)) == ("org/eyes", ["One", "Ei"])
    assert resumed.request.continue_final_message
    QTest.keyClick(field, Qt.Key.Key_Escape)
    assert field.toPlainText() == "A draft"
    window.commands[Command.EDIT_MESSAGE].trigger()
    assert field.toPlainText() == "An edit"


def test_a_message_that_was_too_long_does_not_fail_the_next(window, agent):
    send_message(window, "Far too much")
    agent.replies[0].fail("too_long")
    until(lambda: "goes on without this message" in visible_text(window.chat.transcript))
    send_message(window, "Less")
    assert contents(agent.replies[0]) == ["Less"]


def test_a_search_opens_a_chat_at_its_match_in_whichever_version(window):
    texts = [f"Line {n}.\n\n" * 30 for n in range(60)]
    texts[21] += "A needle here."
    chat = chat_of(*texts)
    other = chat.turns[20].changed(id="edited", text="Another way")
    window.state.history.put(chat.with_added([other]).showing(other.id))
    window.commands[Command.HISTORY].trigger()
    WindowInput(window).type("NEEDLE")
    until(lambda: "needle" in [e.match.term for e in window.state.history.entries or () if e.match])
    QTest.keyClick(window.chat.history_list.search, Qt.Key.Key_Return)
    transcript = window.chat.transcript
    until(lambda: window.state.conversation.chat.id == chat.id and not transcript.is_behind)
    (view,) = [v for v in transcript.findChildren(TextView) if v.textCursor().hasSelection()]
    assert view.textCursor().selectedText() == "needle"
    assert transcript.rect().contains(view.mapTo(transcript, view.cursorRect().center()))
    assert len(transcript.turns.rows) < 20


def test_a_chat_is_renamed_pinned_deleted_and_brought_back(window, agent):
    history = window.state.history
    for text in ("Apples", "Pears"):
        window.commands[Command.NEW_CHAT].trigger()
        send_message(window, text)
        agent.replies[0].finish()
    window.commands[Command.HISTORY].trigger()
    listing = window.chat.history_list.list

    def pick(row, text):
        listing.customContextMenuRequested.emit(
            listing.visualRect(listing.model().index(row)).center()
        )
        menu = QGuiApplication.instance().activePopupWidget()
        menu_item(menu, text).trigger()
        menu.close()

    until(lambda: listing.model().stringList() == ["Pears", "Apples"])
    pick(1, "Rename")
    answer_sheet(window, "Fruit")
    pick(1, "Pin")
    until(lambda: listing.model().stringList() == ["Fruit", "Pears"])
    before = history.store.load(history.entries[0].id)
    pick(0, "Delete")
    until(lambda: listing.model().stringList() == ["Pears"])
    press(window.chat, "Undo")
    until(lambda: len(history.entries) == 2)
    assert history.store.load(before.id) == before


def test_escape_asks_before_it_drops_a_system_prompt_and_presets_keep_one(window):
    window.commands[Command.CHAT_SETTINGS].trigger()
    settings = sheet(window)
    settings.prompt.setText("Be a pirate.")
    click(settings.advanced_toggle)
    until(lambda: settings.fields["seed"].isVisible())
    assert settings.geometry().bottom() <= settings.screen().availableGeometry().bottom()
    menu_item(settings.presets.menu(), "Save as Preset").trigger()
    answer_sheet(settings, "Pirate")
    QTest.keyClick(settings, Qt.Key.Key_Escape)
    press(sheet(settings), "Keep Editing")
    QTest.keyClick(settings, Qt.Key.Key_Escape)
    press(sheet(settings), "Discard")
    until(lambda: not any(each.isVisible() for each in window.findChildren(Sheet)))
    assert "pirate" not in visible_text(window.chat)
    choose(window, Submenu.CHAT_PRESET, "Pirate")
    assert "System prompt: Be a pirate." in visible_text(window.chat)


def test_pasted_and_dropped_things_are_attached_and_a_text_model_says_that_it_cannot_see(
    window, agent, tmp_path
):
    composer, conversation = window.chat.composer, window.state.conversation
    (tmp_path / "notes.py").write_text("x = 1")
    (tmp_path / "scan.pdf").write_text("%PDF-1.4 and no more")
    files = QMimeData()
    files.setUrls([QUrl.fromLocalFile(tmp_path / name) for name in ("notes.py", "scan.pdf")])
    keys = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier
    window.chat.dropEvent(QDropEvent(QPointF(9, 9), Qt.DropAction.CopyAction, files, *keys))
    until(lambda: "scan.pdf is a damaged PDF" in visible_text(window.chat))
    image = QImage(40, 30, QImage.Format.Format_RGB32)
    image.fill(Qt.GlobalColor.red)
    QGuiApplication.clipboard().setImage(image)
    composer.field.paste()
    QGuiApplication.clipboard().clear()
    until(lambda: "text cannot see pictures" in visible_text(window.chat))
    assert [each.name for each in conversation.chat.draft.attachments] == [
        "notes.py",
        "Pasted picture",
    ]
    assert not composer.send.isEnabled()

    choose(window, Submenu.CHAT_MODEL, "eyes")
    send_message(window, "Look")
    (message,) = agent.replies[0].request.messages
    assert message.content == "<document title='notes.py'>\nx = 1\n</document>\n\nLook"
    assert QImage.fromData(message.images[0].data).pixel(0, 0) == image.pixel(0, 0)


def test_a_file_that_is_still_being_read_stays_with_the_chat_that_was_left(window, tmp_path):
    (path := tmp_path / "notes.txt").write_text("Notes")
    window.state.attacher.attach_files([path])
    window.commands[Command.NEW_CHAT].trigger()
    assert [entry.title for entry in until(lambda: window.state.history.entries)] == ["notes.txt"]
    assert not window.state.conversation.chat.draft

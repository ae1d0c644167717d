"""Random use of the chat, with a real store and a disk that lags behind."""

import random
from collections import deque
from itertools import count

import pytest
from PySide6.QtCore import QObject, Signal

from tests.support.chats import PlayedAgent, deployment_of
from tests.support.sweeps import sampled
from thunderloom_app.state.background import BackgroundJob
from thunderloom_app.state.chat.conversation import Conversation
from thunderloom_app.state.chat.history import ChatHistory
from thunderloom_app.state.chat.replies import Replies
from thunderloom_app.state.chat.store import ChatStore
from thunderloom_app.state.files import StoredFile
from thunderloom_app.state.settings.preferences import Preferences


class LaggingDisk:
    """As in `BackgroundRunner`, work runs in order and its callback comes later still."""

    def __init__(self):
        self.work, self.callbacks = deque(), deque()

    def on_disk(self, work, done, failed):
        self.work.append((work, done, job := BackgroundJob()))
        return job

    def run(self):
        while self.work:
            work, done, job = self.work.popleft()
            self.callbacks.append((done, work(), job))

    def deliver(self):
        while self.callbacks:
            done, result, job = self.callbacks.popleft()
            if not job.is_detached:
                done(result)

    def settle(self):
        while self.work or self.callbacks:
            self.run()
            self.deliver()


class Deployments(QObject):
    changed = Signal()
    active = deployment_of("one")
    all = (active, deployment_of("two"))


class NothingStored(QObject):
    changed = Signal()
    chat_models = progress = ()

    def load(self, model):
        pass


class Person:
    def __init__(self, folder, seed):
        self.random, self.folder, self.numbers = random.Random(seed), folder, count()
        self.store = ChatStore(folder / "chats.sqlite")
        self.sent, self.finished, self.chat_ids = {}, set(), []
        self.drafts = {}  # by the chat and the message being edited
        self.launch()

    def launch(self):
        self.disk, self.agent, self.deployments = LaggingDisk(), PlayedAgent(), Deployments()
        preferences = StoredFile(self.disk, self.folder / "window.json", Preferences())
        self.history = ChatHistory(self.disk, self.store)
        self.replies = Replies(self.agent, self.deployments, self.history)
        self.stored = NothingStored()
        self.open = Conversation(
            self.deployments, self.stored, self.history, self.replies, preferences
        )
        self.open.start()

    def act(self):
        actions = [self.type, self.send, self.send, self.edit, self.regenerate, self.flip]
        actions += [self.write, self.write, self.finish, self.finish, self.fail, self.go_on]
        actions += [self.open.new, self.switch, self.switch, self.rename, self.open.stop]
        actions += [self.delete_and_undo, self.quit, self.kill, self.disk.run, self.disk.deliver]
        self.random.choice([*actions, self.open.end_edit, self.change_model])()

    def word(self):
        return f"<{next(self.numbers)}>"

    def position(self, step=1):
        return self.random.choice(range(0, len(self.open.chat.turns), step) or [None])

    def type(self):
        self.open.type(word := self.word())
        self.drafts[self.open.chat.id, self.open.chat.editing] = word
        self.chat_ids.append(self.open.chat.id)

    def send(self):
        self.type()
        chat = self.open.chat
        self.sent[self.drafts.pop((chat.id, chat.editing))] = chat.id
        self.open.send()

    def edit(self):
        if (position := self.position(step=2)) is not None:
            self.open.edit(position)

    def regenerate(self):
        if (position := self.position()) is not None:
            self.open.regenerate(position)

    def flip(self):
        if (position := self.position()) is not None:
            self.open.step_version(position, self.random.choice([-1, 1]))

    def go_on(self):
        if self.open.chat.turns:
            self.open.continue_reply()

    def change_model(self):
        self.open.choose_model(self.random.choice(["one", "two"]))

    def write(self):
        reply = self.random.choice(self.agent.replies or [None])
        if reply:
            reply.write(self.word())
        return reply

    def finish(self):
        if reply := self.write():
            self.finished.add(reply.text)
            reply.finish(self.random.choice(["end_of_sequence", "max_tokens"]))

    def fail(self):
        if reply := self.write():
            self.finished.add(reply.text)
            reply.fail()

    def switch(self):
        if self.chat_ids:
            self.open.open_saved(self.random.choice(self.chat_ids))

    def rename(self):
        if self.chat_ids:
            self.open.update(self.random.choice(self.chat_ids), name=self.word())

    def delete_and_undo(self):
        if (position := self.position()) is not None and self.random.random() < 0.5:
            self.open.delete_turn(position)
        elif self.chat_ids:
            self.open.delete(self.random.choice(self.chat_ids))
        self.random.choice([self.disk.settle, self.disk.run, self.disk.deliver])()
        if not self.open.deletions:
            self.disk.settle()  # the chat had to be loaded first
        if self.open.deletions:
            self.open.undo_delete()
            self.disk.settle()

    def quit(self):
        self.history.save()
        self.disk.run()
        self.launch()

    def kill(self):
        """Only the last half second of typing is lost."""
        self.disk.run()
        saved = {(c.id, key): d.text for c in self.store.load_all() for key, d in c.drafts.items()}
        self.drafts = {key: text for key, text in self.drafts.items() if saved.get(key) == text}
        self.launch()


@pytest.mark.parametrize("seed", sampled(range(200), range(2)))
def test_no_message_draft_or_finished_reply_is_ever_lost(qapp, tmp_path, seed):
    person = Person(tmp_path, seed)
    for _ in range(150):
        person.act()
    person.quit()
    person.disk.settle()
    while person.agent.replies:
        person.finish()
    person.disk.settle()
    assert len(person.history.loaded) <= 1  # only the open chat stays in memory
    person.quit()

    chats = {chat.id: chat for chat in person.store.load_all()}
    turns = [(chat, turn) for chat in chats.values() for turn in chat.all_turns]
    assert {t.text: c.id for c, t in turns if t.role == "user"} == person.sent
    assert all(any(text in turn.text for _, turn in turns) for text in person.finished)
    assert all(chats[key].drafts[at].text == text for (key, at), text in person.drafts.items())
    assert all(turn in chat.showing(turn.id).turns for chat, turn in turns)
    assert not any(turn.is_pending for _, turn in turns)

"""The chat's states, with replies that the tour plays."""

from PIL import Image, ImageDraw

from tests.app.driving import send_message, until
from tests.support.chats import PlayedAgent, chat_of, deployment_of
from tests.tour.steps import open_window
from thunderloom.protocol.home import Home
from thunderloom_app.views.commands import Command

_REPLY = r"""A circle of radius $r = \frac{d}{2}$ has the area
\[ \int_0^{2\pi}\!\int_0^r \rho\,d\rho\,d\theta = \pi r^2 \]

| Circle | Diameter | Circumference | Area |
|:--|--:|--:|--:|
| Small | 2 | 6.28 | 3.14 |
| Large | 20 | 62.83 | 314.16 |

So the one in your picture"""


def chat(folder):
    picture = Image.new("RGB", (800, 400), "skyblue")
    ImageDraw.Draw(picture).ellipse((250, 50, 550, 350), "tomato")
    picture.save(folder / "Circle.jpg")
    (folder / "Notes.txt").write_text("Circles are round.\n" * 90)
    with open_window(Home(folder)) as window:
        state, commands = window.state, window.commands
        state.replies._agent = agent = PlayedAgent()
        state.deployments.all = (
            deployment_of("Qwen3-VL", sees_pictures=True),
            deployment_of("Qwen3"),
        )
        state.deployments.phase = "connected"
        for day, text in enumerate(["Plan a week in Lisbon", "Is a circle a polygon?"], 20_000):
            state.history.put(chat_of(text, "Yes.", updated_s=day * 86_400, is_pinned=day % 2 == 0))
        state.conversation.choose_model("Qwen3")
        state.attacher.attach_files([folder / "Circle.jpg", folder / "Notes.txt"])
        until(lambda: not state.attacher.readings)
        yield "chat-cannot-see", window

        state.conversation.choose_model("Qwen3-VL")
        send_message(window, "What is the area of this?")
        agent.replies[0].finish()
        commands[Command.REGENERATE].trigger()
        agent.replies[0].write(_REPLY)
        agent.replies[0].finish("max_tokens")
        commands[Command.FILL_WINDOW].trigger()
        until(lambda: not window.chat.transcript.is_behind)
        yield "chat-fills-window", window
        window.chat.history_list.search.setText("circle")
        commands[Command.CONTINUE_REPLY].trigger()
        send_message(window, "And its circumference?")
        yield "chat-queued-and-search", window

        commands[Command.FILL_WINDOW].trigger()
        commands[Command.DELETE_MESSAGE].trigger()
        agent.replies[0].finish()
        window.chat.composer.field.setPlainText("A long paste. " * 2330)
        yield "chat-context-full", window

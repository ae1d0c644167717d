"""The API screen, on two real agents."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.request import ProxyHandler, Request, build_opener

from PySide6.QtGui import QGuiApplication

from tests.app.driving import answer_sheet, choose, click, press, sheet, until, visible_text
from thunderloom_app.views.commands import Command, Submenu


def post(url, key, body):
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    request = Request(url, json.dumps(body).encode(), headers)
    with build_opener(ProxyHandler({})).open(request, timeout=60) as response:
        return json.load(response)


def test_allowing_other_computers_makes_a_key_that_can_be_copied_and_renewed(window):
    api, card = window.state.api, window.api.server
    click(window.sidebar.screens[Command.SHOW_API])
    click(card.network)
    key = until(lambda: api.state.settings.key)
    assert not window.commands[Command.REMOVE_KEY].isEnabled()
    assert key not in visible_text(window.api)
    click(card.copy_key)
    assert QGuiApplication.clipboard().text() == key
    press(card, "Renew…")
    press(sheet(window), "Renew")
    until(lambda: api.state.settings.key != key)
    click(card.network)
    press(card, "Remove")
    until(lambda: api.state.settings.key is None)
    assert not api.state.settings.on_network
    press(card, "Allow…")
    assert "with no path" in visible_text(answer_sheet(window, "https://a.example/chat"))
    answer_sheet(window, "https://a.example/, chrome-extension://*")
    until(
        lambda: api.state.settings.allowed_origins == ("https://a.example", "chrome-extension://*")
    )


def test_the_copied_settings_reach_the_model_and_the_request_is_plotted(window, tiny_model):
    api, page = window.state.api, window.api
    window.state.run_model(str(tiny_model))
    click(window.sidebar.screens[Command.SHOW_API])
    press(page, "Require a Key")
    with socket.create_server(("127.0.0.1", 0)) as other_server:
        port = other_server.getsockname()[1]
        press(page, "Change…")
        assert "from 1024 to 65535" in visible_text(answer_sheet(window, "80"))
        answer_sheet(window, str(port))
        click(page.server.serve)
        until(lambda: "Choose another port" in visible_text(page.notices))
    press(page.notices, "Try Again")
    until(lambda: api.state.urls and window.state.conversation.can_send)
    context_tokens = api.default.workload.context_tokens
    assert f"is deployed with {context_tokens:,}" in visible_text(page)

    choose(window, Submenu.AGENT_SETTINGS, "OpenCode")
    provider = json.loads(QGuiApplication.clipboard().text())["provider"]["thunderloom"]
    options, (model,) = provider["options"], provider["models"]
    body = {"model": model, "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 5}
    with ThreadPoolExecutor(1) as pool:
        url = f"{options['baseURL']}/chat/completions"
        reply = pool.submit(post, url, options["apiKey"], body | {"temperature": 0})
        until(reply.done)
    assert reply.result()["usage"]["completion_tokens"] == 5
    until(lambda: len(window.state.metrics.timeline.series.tokens) == 5)
    until(lambda: api.state.recent and api.state.recent[0].total_ms)
    cells = [page.requests.table.item(1, n).text() for n in (1, 2, 5, 8)]
    assert cells == ["Python-urllib", tiny_model.name, "5", "Token limit"]
    assert options["apiKey"] not in visible_text(page)
    click(page.server.serve)
    until(lambda: not api.state.urls)

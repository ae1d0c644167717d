"""Pictures in each dialect's body."""

import base64

import pytest

from tests.support.pictures import picture
from thunderloom.api.body import MAX_TEXT_BYTES, _has_too_much_text
from thunderloom.api.dialects.chat import ChatCompletionRequest
from thunderloom.api.dialects.messages import MessagesRequest
from thunderloom.api.dialects.responses import ResponsesRequest
from thunderloom.api.dialects.translation import Translation
from thunderloom.api.errors import ApiError
from thunderloom.domain.picture import MAX_PICTURES, Picture

PICTURE = picture(1)
DATA = base64.b64encode(PICTURE).decode()
URL = f"data:image/png;base64,{DATA}"
CHAT = {"type": "image_url", "image_url": {"url": URL, "detail": "auto"}}
RESPONSES = {"type": "input_image", "image_url": URL}
MESSAGES = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": DATA}}


def translate(dialect, *turns, is_coding_agent=False):
    body = (
        {"input": list(turns)}
        if dialect is ResponsesRequest
        else {"messages": list(turns), "max_tokens": 9}
    )
    return dialect.read(body).to_request(Translation(is_coding_agent, sees_pictures=True))


def user(*parts):
    return {"role": "user", "content": list(parts)}


@pytest.mark.parametrize(
    ("dialect", "image"),
    [(ChatCompletionRequest, CHAT), (ResponsesRequest, RESPONSES), (MessagesRequest, MESSAGES)],
)
def test_a_picture_keeps_its_place_in_a_message_and_in_a_tools_result(dialect, image):
    parts = [{"type": "text", "text": "Is "}, image, {"type": "text", "text": " red?"}]
    result = {
        ChatCompletionRequest: {"role": "tool", "tool_call_id": "1", "content": parts},
        ResponsesRequest: {"type": "function_call_output", "call_id": "1", "output": parts},
        MessagesRequest: user({"type": "tool_result", "tool_use_id": "1", "content": parts}),
    }[dialect]
    messages = translate(dialect, user(*parts), result).messages
    expected = "Is  red?", (Picture(data=PICTURE, offset=3),)
    assert [(m.role, m.content, m.images) for m in messages] == [
        ("user", *expected),
        ("tool", *expected),
    ]


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("https://example.invalid/a.png", "not opened"),
        ("file:///a.png", "not opened"),
        ("a.png", "not opened"),
        ("data:image/png;base64,%%", "not valid base64"),
        ("data:image/png;base64,AAAA", "not a picture"),
        (URL[:-400], "damaged picture"),
    ],
    ids=range(6),
)
def test_what_is_not_a_pictures_data_is_refused(url, words):
    with pytest.raises(ApiError, match=words):
        translate(ChatCompletionRequest, user({"type": "image_url", "image_url": {"url": url}}))


def test_too_many_pictures_are_refused_unless_a_coding_agent_can_lose_its_oldest():
    turns = [user(CHAT)] * (MAX_PICTURES + 1)
    with pytest.raises(ApiError, match="at most 100 pictures"):
        translate(ChatCompletionRequest, *turns)
    request = translate(ChatCompletionRequest, *turns, is_coding_agent=True)
    assert (len(request.pictures), request.messages[0].content) == (100, "\n[image left out]")
    with pytest.raises(ApiError, match="only a user's message"):
        translate(ChatCompletionRequest, {"role": "system", "content": [CHAT]}, user(CHAT))


def test_only_pictures_and_documents_may_make_a_body_large():
    assert not _has_too_much_text(
        b'{"url": "data:image/png;base64,%s"}' % (b"A" * 2 * MAX_TEXT_BYTES)
    )
    assert _has_too_much_text(b"[%s0]" % (b"0," * MAX_TEXT_BYTES))

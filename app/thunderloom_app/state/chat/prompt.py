"""Turns a path through a chat into the request that its model is sent."""

from collections.abc import Sequence

from thunderloom.domain.request import Message, Request
from thunderloom_app.state.chat.chat import Chat
from thunderloom_app.state.chat.turn import ChatTurn


def turns_before_draft(chat: Chat) -> Sequence[ChatTurn]:
    return chat.path_to(chat.editing)[:-1] if chat.editing else chat.turns


def sent_turns(path: Sequence[ChatTurn], left_out: int) -> list[ChatTurn]:
    """The earlier turns that the model sees. An exchange that was too long is not among them."""
    refused = {key for turn in path if turn.is_too_long for key in (turn.id, turn.parent)}
    return [turn for turn in path[left_out:] if turn.id not in refused]


def chat_request(
    chat: Chat, earlier: Sequence[ChatTurn], *last: Message, sees_pictures: bool
) -> Request:
    messages = [
        turn.draft.message(sees_pictures=sees_pictures)
        if turn.role == "user"
        else Message(role="assistant", content=turn.text)
        for turn in sent_turns(earlier, chat.left_out)
    ]
    settings = chat.settings
    if settings.system_prompt:
        messages.insert(0, Message(role="system", content=settings.system_prompt))
    return Request(
        messages=(*messages, *last),
        continue_final_message=last[-1].role == "assistant",
        sampling=settings.sampling,
        thinking=settings.thinking,
        chat_id=chat.id,
    )


def reply_request(chat: Chat, reply: ChatTurn, *, sees_pictures: bool) -> Request:
    """The request that generates `reply`, or the rest of it if it has begun."""
    *earlier, question = chat.path_to(reply.parent)
    last = [question.draft.message(sees_pictures=sees_pictures)]
    if not reply.has_output:
        return chat_request(chat, earlier, *last, sees_pictures=sees_pictures)
    begun = Message(role="assistant", content=reply.text, reasoning=reply.reasoning)
    request = chat_request(chat, earlier, *last, begun, sees_pictures=sees_pictures)
    sampling = request.sampling.model_copy(update={"num_sequences": 1})
    return request.model_copy(update={"sampling": sampling})

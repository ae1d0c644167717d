from thunderloom.domain.request import Message, Request
from thunderloom.engine.inputs.system_prompt import system_tokens
from thunderloom.engine.inputs.tokenize import tokenize_request


def test_the_system_prompt_ends_where_the_users_words_begin(tokenizer_info_of):
    info = tokenizer_info_of("qwen3")

    def opening(**fields):
        tokens = tokenize_request(request := Request(**fields), info, 1000).tokens
        return info.tokenizer.decode(tokens[: system_tokens(request, tokens, info, 1000)])

    system, user = Message(role="system", content="Be brief."), Message(role="user", content="Hi")
    assert opening(messages=[system, user]) == "[system]Be brief.[user]"
    assert opening(messages=[user]) == opening(prompt="Hi") == ""

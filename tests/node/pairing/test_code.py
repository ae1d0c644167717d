from thunderloom.node.pairing.code import LIFETIME_S, MAX_TRIES, PairingCode, clean_code


def test_guessing_gets_ever_slower():
    code = PairingCode()
    guesses = sum(code.take_try(second, paired=False) is not None for second in range(86_400))
    assert MAX_TRIES < guesses < 100  # in a day, against a million codes


def test_a_paired_mac_has_a_code_only_on_request_and_only_for_a_while():
    code = PairingCode()
    assert code.current(0, paired=False)
    assert code.current(1, paired=True) is None
    asked = code.renew(2)
    assert code.current(1 + LIFETIME_S, paired=True) == asked
    assert code.current(2 + LIFETIME_S, paired=True) is None


def test_a_code_may_be_typed_with_spaces_or_a_dash():
    assert clean_code(" 012-345\n") == clean_code("012\u00a0345") == "012345"
    assert clean_code("12345") is clean_code("12345x") is None

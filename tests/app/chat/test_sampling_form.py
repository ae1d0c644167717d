"""Parsing the sampling form, and its error messages."""

import pytest

from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.sampling import Sampling
from thunderloom_app.state.chat.sampling_form import FIELDS, parse, to_form

EMPTY = dict.fromkeys(FIELDS, "")


def test_every_setting_has_a_field_and_an_empty_one_is_its_default():
    assert FIELDS.keys() == Sampling.model_fields.keys()
    assert to_form(Sampling()) == EMPTY
    assert parse(EMPTY) == Sampling()


def test_nothing_is_lost_between_the_settings_and_their_fields():
    sampling = Sampling(
        temperature=0,
        top_k=0,
        logprobs=0,
        seed=(1 << 63) - 1,
        epsilon_cutoff=3e-7,
        stop=("\n\n", " ", "a, b", "C:\\new\\", "\t\r"),
        logit_bias={504: -100, 7: 2.5},
        length_penalty=0,
        early_stopping=True,
    )
    assert parse(to_form(sampling)) == sampling


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ({"top_p": "1.5"}, "Top-p should be less than or equal to 1."),
        ({"seed": "-1"}, "Seed should be greater than or equal to 0."),
        ({"top_k": "2.5"}, "Top-k should be a whole number."),
        ({"temperature": "nan"}, "Temperature should be a finite number."),
        ({"stop": "x\n" * 17}, "Stop sequences should have at most 16 items."),
        ({"stop": "x" * 257}, "Each stop sequence should have at most 256 characters."),
        ({"logit_bias": "cat: 1"}, "Logit bias cannot read “cat: 1”."),
        ({"logit_bias": "5: 1\n5: 2"}, "Logit bias names token 5 twice."),
        ({"logit_bias": "5: lots"}, "Logit bias for token 5 should be a number."),
        ({"min_tokens": "9", "max_tokens": "3"}, "Shortest reply must not exceed Longest reply."),
        ({"num_sequences": "3", "num_beams": "2"}, "Alternatives must not exceed Beams."),
    ],
)
def test_a_bad_value_is_named_as_the_sheet_names_it(typed, cause):
    with pytest.raises(ThunderloomError) as raised:
        parse(EMPTY | typed)
    (problem,) = raised.value.problems
    assert (problem.field, problem.cause) == (next(iter(typed)), cause)

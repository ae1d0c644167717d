"""Gated models, rate limits and passing trouble, as the Hub reports them."""

import pytest

from tests.support.fake_hub import NARROW_TOKEN, TOKEN, TOKEN_WITHOUT_TERMS
from tests.support.hub_client import REF, hub_client, manifest, weights_with
from thunderloom.domain.model import ModelSource
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.hub.errors import Refusal, http_error, most_telling, offline_error

DATE = {"Date": "Wed, 21 Oct 2026 07:28:00 GMT"}


async def test_a_gated_model_says_which_step_is_missing(hub):
    hub.gated.add(REF)
    for token, words in (
        (None, f"no token has been given. Accept its terms at huggingface.co/{REF}"),
        (TOKEN_WITHOUT_TERMS, "account has no access yet.*not in the authorized list"),
        (NARROW_TOKEN, "lacks the permission.*fine-grained token settings"),
        ("hf_revoked", "does not accept the token"),
    ):
        with pytest.raises(ThunderloomError, match=words) as refusal:
            await manifest(token=token)
        assert refusal.value.code == "token"
    assert "model.safetensors" in (await manifest(token=TOKEN)).names


async def test_passing_trouble_is_retried_and_lasting_trouble_gives_its_reason(hub):
    hub.troubles = [(408, {}), (502, {}), (503, {"Retry-After": "0"})]
    hub.cdn_troubles = [(403, {}), (500, {})]
    assert (await manifest()).file("model.safetensors").header == "{}"

    hub.troubles = [(503, {"X-Error-Message": "Down for maintenance"})] * 5
    with pytest.raises(ThunderloomError, match=r"error 503.*Down for maintenance") as failure:
        await manifest()
    assert (failure.value.code, len(hub.troubles)) == ("unreachable", 1)


async def test_hundreds_of_headers_take_a_request_each_and_resume_after_a_rate_limit(hub):
    headers = {f"model-{n}.safetensors": "{}".ljust(900 + n // 2) for n in range(200)}
    hub.models[REF] = {"config.json": b"{}"}
    hub.models[REF] |= {name: weights_with(text) + bytes(9999) for name, text in headers.items()}
    client, hub.rate_limit = hub_client(), 150
    with pytest.raises(ThunderloomError, match=r"rate limit.*ends in 4 min.*token") as failure:
        await client.manifest(ModelSource(ref=REF))
    assert failure.value.problems[0].retry_after_s == 240
    assert hub.requests <= 2 + 150 + 8  # none is repeated during the wait

    hub.rate_limit = None
    found = await client.manifest(ModelSource(ref=REF))
    assert {file.name: file.header for file in found.files if file.header} == headers
    assert hub.resolves <= 200 + 2 * 10  # the commit, the config and the first guesses, in each try


@pytest.mark.parametrize(
    ("status", "headers", "wait_s"),
    [
        (429, {"RateLimit": '"resolvers";r=0;t=55', "Retry-After": "9"}, 55),
        (429, {"RateLimit": '"resolvers";r=70;t=55', "Retry-After": "9"}, 9),
        (429, {}, 60),
        (503, {"RateLimit": '"api";r=0;t=55'}, 0),
        (503, {"Retry-After": "Wed, 21 Oct 2026 07:30:00 GMT"} | DATE, 120),
        (503, {"Retry-After": "Wed, 21 Oct 2026 07:00:00 GMT"} | DATE, 0),
        (503, {"Retry-After": "soon"}, 0),
        (503, {"Retry-After": "9" * 400}, 3600),
        (429, {"X-Error-Code": "EgressLimitReached"}, None),
        (403, {"X-Error-Message": "Access to this resource is disabled."}, None),
    ],
)
def test_the_wait_is_the_one_that_the_hub_asks_for(status, headers, wait_s):
    error = http_error(REF, Refusal.of(status, headers), has_token=False)
    assert error.problems[0].retry_after_s == wait_s


def test_macs_without_a_token_do_not_hide_the_error_of_the_one_that_has_it():
    errors = [
        offline_error(REF),
        http_error(REF, Refusal(401, "GatedRepo"), has_token=False),
        http_error(REF, Refusal(403, "GatedRepo"), has_token=True),
        http_error(REF, Refusal(429), has_token=True),
    ]
    assert [most_telling(errors[:count]) for count in range(1, 5)] == errors

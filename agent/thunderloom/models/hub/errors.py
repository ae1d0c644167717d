"""What the Hub's refusals mean, and the error for each. Pure."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Self

from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.domain.units import format_duration

_GIVE = "give a Hugging Face token on the Models screen, or with `thunderloom models token`"
_MAX_REASON_CHARACTERS = 300
_MAX_WAIT_S = 3600.0
_UNSTATED_LIMIT_S = 60.0  # the wait after a 429 that names none


@dataclass(frozen=True)
class Refusal:
    """An error status from the Hub, a mirror, or the CDN that the Hub redirected to."""

    status: int
    code: str | None = None  # X-Error-Code
    reason: str = ""  # X-Error-Message
    wait_s: float | None = None
    from_cdn: bool = False

    @classmethod
    def of(cls, status: int, headers: Mapping[str, str], from_cdn: bool = False) -> Self:
        message = headers.get("X-Error-Message", "")[:_MAX_REASON_CHARACTERS]
        reason = "".join(filter(str.isprintable, message)).strip()
        wait_s = _rate_limit_s(headers) if status == 429 else None
        wait_s = _retry_after_s(headers) if wait_s is None else wait_s
        if wait_s is not None:
            wait_s = min(max(0.0, wait_s), _MAX_WAIT_S)
        return cls(status, headers.get("X-Error-Code"), reason, wait_s, from_cdn)

    def explain(self, cause: str) -> str:
        return f'{cause} It says: "{self.reason}"' if self.reason else cause


def http_error(ref: str, refusal: Refusal, has_token: bool) -> ThunderloomError:
    status, code = refusal.status, refusal.code
    if status == 407:
        return proxy_error(status)
    if code == "EgressLimitReached":
        cause = refusal.explain("Hugging Face's download allowance is used up.")
        fix = f"Wait until it renews, or for that of another account, {_GIVE}."
        return ThunderloomError.of("model", cause, fix)
    if status == 429:
        return _rate_limit_error(refusal, has_token)
    # A CDN refuses a signature that has expired, and the next request gets a new one.
    has_expired = refusal.from_cdn and status == 403 and not (code or refusal.reason)
    if status == 408 or status >= 500 or has_expired:
        cause = refusal.explain(f"Hugging Face answered with error {status} for {ref}.")
        wait = format_duration(refusal.wait_s) if refusal.wait_s else "a few minutes"
        return _passing(cause, f"Try again in {wait}.", refusal.wait_s or 0.0)
    if error := _access_error(ref, refusal, has_token):
        return error
    if code in ("RevisionNotFound", "EntryNotFound"):
        cause = f"Hugging Face no longer has this revision of {ref}."
        return ThunderloomError.of("model", cause, "Delete what is stored of it, and try again.")
    if code == "RepoNotFound" or status in (401, 404):  # it does not admit to private models
        cause = f"Hugging Face has no model called {ref}."
        return ThunderloomError.of(
            "model", cause, f"Check the spelling. If it is private, {_GIVE}."
        )
    cause = refusal.explain(f"Hugging Face answered with error {status} for {ref}.")
    return ThunderloomError.of("model", cause, "Check that its page opens in a browser.")


def _rate_limit_error(refusal: Refusal, has_token: bool) -> ThunderloomError:
    wait_s = _UNSTATED_LIMIT_S if refusal.wait_s is None else max(1.0, refusal.wait_s)
    cause = refusal.explain("Hugging Face's rate limit has been reached.")
    fix = f"It ends in {format_duration(wait_s)}."
    return _passing(cause, fix if has_token else f"{fix} For a higher one, {_GIVE}.", wait_s)


def proxy_error(status: int | None = None) -> ThunderloomError:
    """`status` is the proxy's answer, if it gave one."""
    if status == 407:
        cause = "This Mac's proxy asks for a name and a password."
        fix = "Set HTTPS_PROXY to http://name:password@host:port, and restart Thunderloom."
        return ThunderloomError.of("unreachable", cause, fix)
    failure = f"answered with error {status}" if status else "cannot be reached"
    fix = "Check the proxy in System Settings, or in HTTPS_PROXY."
    return ThunderloomError.of("unreachable", f"This Mac's proxy {failure}.", fix)


def connection_error(ref: str, error: BaseException) -> ThunderloomError:
    cause = f"{ref} could not be fetched from Hugging Face ({type(error).__name__})."
    return ThunderloomError.of("unreachable", cause, "Check that one Mac can reach the internet.")


def offline_error(ref: str) -> ThunderloomError:
    cause = f"{ref} would have to come from Hugging Face, and HF_HUB_OFFLINE is set."
    return ThunderloomError.of("unreachable", cause, "Unset it, and restart Thunderloom.")


def malformed_response(ref: str) -> ThunderloomError:
    cause = f"What Hugging Face sent for {ref} is not a config.json with safetensors weights."
    fix = "Sign in to the network if it asks for that, or use another conversion of the model."
    return ThunderloomError.of("model", cause, fix)


def as_passing(error: ThunderloomError) -> ThunderloomError:
    """The same error, marked as worth another try."""
    problem = error.problems[0]
    return _passing(problem.cause, problem.fix, problem.retry_after_s or 0.0)


def most_telling(errors: Iterable[ThunderloomError]) -> ThunderloomError:
    """Of several Macs' errors for one request, that of the Mac that came closest.

    Usually only one has a token, and the others' refusals must not hide what happened to it.
    """

    def distance(error: ThunderloomError) -> tuple[bool, bool, bool]:
        problem = error.problems[0]
        return problem.retry_after_s is None, problem.field != "token", error.code == "unreachable"

    return min(errors, key=distance)


def _access_error(ref: str, refusal: Refusal, has_token: bool) -> ThunderloomError | None:
    is_gated, terms = refusal.code == "GatedRepo", f"Accept its terms at huggingface.co/{ref}"
    if not has_token:
        cause, fix = f"{ref} is gated, and no token has been given.", f"{terms}, then {_GIVE}."
        return ThunderloomError.of("token", cause, fix) if is_gated else None
    if refusal.status == 401 and refusal.code != "RepoNotFound":
        cause = "Hugging Face does not accept the token. It may have expired or been revoked."
        fix = f"Make a new one, then {_GIVE}."
    elif is_gated:
        cause = refusal.explain(f"{ref} is gated, and the token's account has no access yet.")
        fix = f"{terms} with that account. Some owners take days to approve a request."
    elif refusal.status == 403 and "token" in refusal.reason:
        cause = refusal.explain(f"The token lacks the permission to read {ref}.")
        fix = "Let it read gated repositories at huggingface.co/settings/tokens."
    else:
        return None
    return ThunderloomError.in_field("token", cause, fix, code="token")


def _passing(cause: str, fix: str, wait_s: float) -> ThunderloomError:
    return ThunderloomError(Problem(code="unreachable", cause=cause, fix=fix, retry_after_s=wait_s))


def _rate_limit_s(headers: Mapping[str, str]) -> float | None:
    """Every response has `RateLimit`, so it explains a 429 only if no request remains."""
    from huggingface_hub.utils._http import parse_ratelimit_headers  # slow to import

    limit = parse_ratelimit_headers(headers)
    return min(limit.reset_in_seconds, _MAX_WAIT_S) if limit and not limit.remaining else None


def _retry_after_s(headers: Mapping[str, str]) -> float | None:
    """`Retry-After` is a number of seconds, or a date by the server's own clock."""
    text = headers.get("Retry-After", "").strip()
    with suppress(ValueError, TypeError, LookupError):
        if text.isdecimal():
            return float(text)
        then, now = parsedate_to_datetime(text), parsedate_to_datetime(headers["Date"])
        return (then - now).total_seconds()
    return None

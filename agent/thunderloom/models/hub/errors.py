"""The error messages for failed requests to the Hub."""

from collections.abc import Collection
from fnmatch import filter as matching

from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.spec.checkpoint import WEIGHT_FILES
from thunderloom.models.spec.model_files import refuse_other_formats

_GIVE = "give a Hugging Face token on the Models screen, or with `thunderloom models token`"
_OTHER_VERSION = "Use an MLX or safetensors version of the model."


def http_error(ref: str, status: int, code: str | None, has_token: bool) -> ThunderloomError:
    """The error for an HTTP status. `code` is the response's X-Error-Code."""
    if code == "GatedRepo":
        cause = f"{ref} is gated{', and the token does not open it' if has_token else ''}."
        return ThunderloomError.of(
            "token", cause, f"Accept its terms on huggingface.co, then {_GIVE}."
        )
    if code in ("RevisionNotFound", "EntryNotFound"):
        cause = f"Hugging Face no longer has this revision of {ref}."
        return ThunderloomError.of("model", cause, "Delete what is stored of it, and try again.")
    if code == "RepoNotFound" or status == 404 or (status == 401 and not has_token):
        cause = f"Hugging Face has no model called {ref}."
        return ThunderloomError.of(
            "model", cause, f"Check the spelling. If it is private, {_GIVE}."
        )
    if status == 401:
        cause = "Hugging Face does not accept the token."
        return ThunderloomError.of("token", cause, f"Make a new one, then {_GIVE}.")
    cause = f"Hugging Face answered with error {status} for {ref}."
    if status == 429 or status >= 500:
        return ThunderloomError.of("unreachable", cause, "Try again in a few minutes.")
    return ThunderloomError.of("model", cause, "Check that its page opens in a browser.")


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


def require_checkpoint(ref: str, names: Collection[str]) -> None:
    if not matching(names, WEIGHT_FILES):
        refuse_other_formats(ref, names)
    elif "config.json" in names:
        return
    cause = f"{ref} has no config.json with safetensors weights."
    raise ThunderloomError.of("model", cause, _OTHER_VERSION)

"""The base of every value that crosses a process boundary."""

from pydantic import BaseModel, ConfigDict


class Frozen(BaseModel):
    """An immutable, validated model. Unknown fields are ignored."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

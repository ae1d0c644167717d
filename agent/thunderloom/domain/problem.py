"""What went wrong, in words that a person can act on."""

import errno
from typing import Literal, Self

from pydantic import ValidationError

from thunderloom.domain.base import Frozen

ProblemCode = Literal[
    "input",  # a value that cannot be used
    "too_long",  # a prompt that the context cannot hold
    "bad_call",  # a tool call that the model wrote wrongly
    "busy",  # a full queue
    "plan",  # a plan that is malformed or does not suit the model
    "memory",  # a plan that needs more than a node has
    "model",  # a checkpoint that cannot be found, read or run
    "embedding",  # an embedding model, where one that writes text is needed
    "internet",  # files that only the Hub has, when it was not to be used
    "token",  # a gated or private model; ask for a Hugging Face token
    "disk",  # a store that is full, or whose disk is not connected
    "slow_device",  # a large model would fall back to the CPU; ask, then deploy again
    "pairing",
    "no_agent",
    "denied",
    "unreachable",
    "link",  # a path that works, but worse than it should
    "worker",
    "stopped",
    "loading",  # not an error: what a request waits for
    "moved",  # between agents only: ask the coordinator again, which may now be another Mac
    "internal",
]

_FAULTS: frozenset[ProblemCode] = frozenset({"unreachable", "worker", "stopped", "internal"})


class Problem(Frozen):
    code: ProblemCode
    cause: str
    fix: str
    node: str | None = None
    field: str | None = None  # of the request, such as `sampling.logit_bias`
    retry_after_s: float | None = None  # if the trouble should pass: the least time to wait

    def on(self, node: str) -> "Problem":
        """A copy that names the node, for a reader who may be at another Mac."""
        return self.model_copy(update={"cause": f"On {node}: {self.cause}", "node": node})

    def __str__(self) -> str:
        return f"{self.cause} {self.fix}"


class ThunderloomError(Exception):
    """One or more problems, which are serialised intact across process boundaries."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = problems

    @classmethod
    def of(cls, code: ProblemCode, cause: str, fix: str, node: str | None = None) -> Self:
        return cls(Problem(code=code, cause=cause, fix=fix, node=node))

    @classmethod
    def in_field(cls, field: str, cause: str, fix: str, code: ProblemCode = "input") -> Self:
        return cls(Problem(code=code, cause=cause, fix=fix, field=field))

    @classmethod
    def invalid(cls, error: ValidationError) -> Self:
        """Name each rejected field, without echoing its value, which may be a prompt."""
        return cls(
            *(
                Problem(
                    code="input",
                    cause=f"{'.'.join(map(str, item['loc'])) or 'The message'}: "
                    f"{item['msg'].removeprefix('Value error, ').rstrip('.')}.",
                    fix="Correct it and try again.",
                    field=".".join(map(str, item["loc"])) or None,
                )
                for item in error.errors()[:10]
            )
        )

    @classmethod
    def unexpected(cls, error: BaseException) -> Self:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            return cls.of("disk", "The disk is full.", "Free some space, and try again.")
        cause = f"Thunderloom hit an unexpected error: {type(error).__name__}: {error}."
        return cls.of("internal", cause, "Please report it, with the diagnostics.")

    @property
    def code(self) -> ProblemCode:
        return self.problems[0].code

    @property
    def is_fault(self) -> bool:
        """Whether something failed, as opposed to the request being invalid or impossible."""
        return self.code in _FAULTS

"""The result of one check by `thunderloom doctor`, for the terminal and the window."""

from typing import Literal, Self

from thunderloom.domain.base import Frozen


class DoctorCheck(Frozen):
    level: Literal["ok", "note", "fail"]  # a failure stops Thunderloom from working
    topic: str
    text: str

    @classmethod
    def of(cls, level: Literal["ok", "note", "fail"], topic: str, text: str) -> Self:
        return cls(level=level, topic=topic, text=text.strip())

    def extended(self, sentence: str) -> Self:
        return self.of(self.level, self.topic, f"{self.text} {sentence}")

    def __str__(self) -> str:
        return f"{self.level:5}{self.topic}: {self.text}"

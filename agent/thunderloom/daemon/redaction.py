"""Removes private data from a diagnostics export. Pure.

An exception's message can quote a prompt. So a log gives only lines of known kinds, and a message
is kept only if MLX or the system wrote it, which a tag such as [ring] or [Errno 28] shows.
"""

import re
from collections.abc import Iterable
from pathlib import PurePath

from pydantic import JsonValue

WITHHELD = "<withheld>"

_GAP = f"    {WITHHELD}"
_TAGGED = r"\[(?:Errno -?\d+|ring|jaccl|METAL|(?:metal::)?malloc|[a-z]+::[a-z_]+)\]"
_EXCEPTION = r"(?:Error|Exception|Warning|ExceptionGroup|Interrupt|Iteration)"
_TIME = r"\d{4}-\d\d-\d\d [\d:,]{12}"
_LINES = re.compile(
    "|".join(
        (
            r'[ |+]*File "[^"]+", line \d+, in [\w<>.]+$',
            r"[ |+]*(?:Exception Group )?Traceback \(most recent call last\):$",
            r"During handling of the above exception, another exception occurred:$",
            r"The above exception was the direct cause of the following exception:$",
            rf"{_TIME} thunderloom[\w.]*: .*",
            rf"{_TIME} [\w.]+: [A-Za-z ]{{0,60}}",  # the rest of a library's line may quote values
            rf"(?:libc\+\+abi: [\w :]+: | *what\(\): +)?{_TAGGED}.*",
            rf"[ |]*[\w.]*{_EXCEPTION}(?:: .*)?$",
        )
    )
)
_MESSAGE = re.compile(rf"((?:{_EXCEPTION}|(?:failed|error): \w+): )(?!{_TAGGED}).*", re.S)
_CREDENTIALS = re.compile(r"hf_\w{20,}|(?<=Bearer )\S+|(?<=://)[^/\s]+(?=@)|(?<=\w\?)\w[\w-]*=\S+")
_HOME = re.compile(r"(?:(?<=/Users/)|(?<=/home/))[^/\s]+")


def filter_log(log: str) -> str:
    kept: list[str] = []
    for line in filter(None, log.splitlines()):
        if known := _LINES.match(line):
            kept.append(_without_message(known[0]))
        elif kept[-1:] != [_GAP]:
            kept.append(_GAP)
    return "".join(f"{line}\n" for line in kept)


class Redactor:
    def __init__(self, home_folders: Iterable[str]) -> None:
        """Mask these folders' names in every path, since the user name often appears elsewhere."""
        names = filter(None, (PurePath(folder).name for folder in home_folders))
        longest_first = sorted(names, key=len, reverse=True)
        self._names = [re.compile(rf"(?<=/){re.escape(name)}(?!\w)") for name in longest_first]

    def text(self, text: str) -> str:
        return _without_message(self.without_secrets(text))

    def without_secrets(self, text: str) -> str:
        """For text in which no exception can quote a person's prompt."""
        for pattern in (*self._names, _HOME, _CREDENTIALS):
            text = pattern.sub(WITHHELD, text)
        return text

    def lines(self, log: str) -> str:
        return "".join(f"{self.text(line)}\n" for line in log.splitlines())

    def data(self, value: JsonValue) -> JsonValue:
        if isinstance(value, dict):
            return {self.text(key): self.data(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.data(item) for item in value]
        return self.text(value) if isinstance(value, str) else value


def _without_message(text: str) -> str:
    return _MESSAGE.sub(rf"\1{WITHHELD}", text)

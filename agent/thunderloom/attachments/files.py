"""Reads a file that a person has picked, on that person's own side of the client."""

from pathlib import Path

from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.units import format_bytes


def read_file(path: Path, max_bytes: int) -> bytes:
    try:
        if path.is_dir():
            raise ThunderloomError.of("input", f"{path.name} is a folder.", "Choose files in it.")
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        cause = f"{path} cannot be read: {error.strerror}."
        raise ThunderloomError.of("input", cause, "Check its name and its permissions.") from error
    if len(data) > max_bytes:
        cause = f"{path.name} is larger than {format_bytes(max_bytes)}."
        raise ThunderloomError.of("input", cause, "Choose a smaller file.")
    return data

"""Reads a cluster file or preset, which describes a simulated cluster."""

import json
from pathlib import Path
from typing import Any
from unicodedata import normalize

from pydantic import ValidationError

from thunderloom.domain.cluster_file import ClusterFile, SimulatedNode
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.pasted_paths import existing_path, strip_quotes
from thunderloom.models.planner_inputs.presets import (
    cluster_presets,
    find_cluster_preset,
    find_link_preset,
)
from thunderloom.models.planner_inputs.simulated_cluster import simulate_cluster

MAX_FILE_BYTES = 1 << 20

_EXAMPLE = '{"nodes": [{"name": "a", "chip": "M3 Ultra", "memory_gb": 512}], "link": "wifi"}'
_COMMENT_PREFIXES = ("$", "_", "comment", "note", "description")


def read_cluster(path_or_preset: str | Path) -> ClusterFile:
    """Blocks. A file that exists wins over a preset of the same name."""
    text = strip_quotes(str(path_or_preset))
    try:
        with (existing_path(str(path_or_preset)) or Path(text)).open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        if preset := find_cluster_preset(text):
            return preset.cluster
        reason = getattr(error, "strerror", None) or "it is not a path"
        names = ", ".join(preset.name for preset in cluster_presets())
        cause = f"The cluster file {text[:200]!r} cannot be read: {reason}."
        raise ThunderloomError.of("input", cause, f"Give a JSON file, or one of {names}.") from None
    try:
        return parse_cluster(content)
    except ThunderloomError as error:
        placed = (p.model_copy(update={"cause": f"In {text}: {p.cause}"}) for p in error.problems)
        raise ThunderloomError(*placed) from None


def parse_cluster(content: bytes) -> ClusterFile:
    if len(content) > MAX_FILE_BYTES:
        raise _malformed("The file is over 1 MB, which no cluster needs.")
    try:
        text = json.dumps(_cluster_fields(json.loads(content, object_pairs_hook=_object_fields)))
    except UnicodeDecodeError:
        fix = "Save it again with UTF-8 as its encoding."
        raise ThunderloomError.of("input", "The file is not UTF-8 text.", fix) from None
    except (ValueError, RecursionError) as error:
        raise _malformed(f"This is not valid JSON: {error}.") from None
    try:
        # A misspelt field is refused, since its default would give a plausible, wrong answer.
        cluster = ClusterFile.model_validate_json(text, strict=True, extra="forbid")
    except ValidationError as error:
        raise _invalid(error) from None
    simulate_cluster(cluster)  # checks the names, chips and link
    return cluster


def _object_fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """One JSON object without its comments and nulls, and with its text values tidied."""
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise ThunderloomError.of("input", f"{key[:60]!r} is given twice.", "Remove one.")
        fields[key] = normalize("NFC", " ".join(value.split())) if isinstance(value, str) else value
    return {
        key: value
        for key, value in fields.items()
        if value is not None and not key.startswith(_COMMENT_PREFIXES)
    }


def _cluster_fields(fields: object) -> dict[str, Any]:
    """Check the version, name the unnamed nodes, and normalise the link and the topology."""
    if not isinstance(fields, dict):
        raise _malformed("The cluster is not a JSON object.")
    if fields.get("version", 1) != 1:
        cause = f"The format's version is {fields['version']!r:.20}, and only 1 is known."
        raise ThunderloomError.of("input", cause, "Update Thunderloom, or set it to 1.")
    if not (isinstance(nodes := fields.get("nodes"), list) and nodes):
        raise _malformed("The cluster has no list of nodes.")
    for number, node in enumerate(nodes, 1):
        if isinstance(node, dict):
            node.setdefault("name", f"node{number}")
    if isinstance(topology := fields.get("topology"), str):
        fields["topology"] = topology.casefold()
    if isinstance(link := fields.get("link"), str) and (preset := find_link_preset(link)):
        fields["link"] = preset.name
    return fields


def _invalid(error: ValidationError) -> ThunderloomError:
    """An unknown field is reported alone, since it usually explains a missing one."""
    for item in error.errors():
        if item["type"] == "extra_forbidden":
            *parents, key = item["loc"]
            known = (SimulatedNode if parents else ClusterFile).model_fields
            owner = f"Node {int(parents[-1]) + 1}" if parents else "The cluster"
            cause = f"{owner} has an unknown field, {str(key)[:60]!r}."
            return ThunderloomError.of("input", cause, f"Its fields are {', '.join(known)}.")
    return ThunderloomError.invalid(error)


def _malformed(cause: str) -> ThunderloomError:
    return ThunderloomError.of("input", cause, f"Write it like {_EXAMPLE}.")

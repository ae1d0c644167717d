import json

import pytest

from thunderloom.models.spec.safetensors_header import (
    TensorInfo,
    TruncatedFileError,
    parse_header,
    read_header,
)

TENSOR = {"dtype": "F16", "shape": [2, 3], "data_offsets": [0, 12]}
HEADER = json.dumps({"__metadata__": {"by": "Zoé"}, "w": TENSOR}, ensure_ascii=False) + "  "
FILE = len(HEADER.encode()).to_bytes(8, "little") + HEADER.encode() + bytes(12)


def test_a_header_is_read_exactly_and_gives_its_tensors(tmp_path):
    (path := tmp_path / "model.safetensors").write_bytes(FILE)
    assert read_header(path) == HEADER
    assert parse_header(HEADER, len(FILE)) == {"w": TensorInfo("F16", (2, 3), 12)}


def test_a_file_that_lacks_its_last_byte_is_truncated():
    with pytest.raises(TruncatedFileError, match=f"{len(FILE) - 1} of {len(FILE)} bytes"):
        parse_header(HEADER, len(FILE) - 1)


@pytest.mark.parametrize("content", [b"", FILE[:4], FILE[:20], bytes(8), b"<html>Not found</html>"])
def test_a_file_without_a_complete_header_is_refused(tmp_path, content):
    (path := tmp_path / "model.safetensors").write_bytes(content)
    with pytest.raises(ValueError, match=r"safetensors|inside its header"):
        read_header(path)


@pytest.mark.parametrize(
    "header",
    ["[]", '{"w": 3}', '{"w": {}}', json.dumps({"w": TENSOR | {"shape": [1e999]}}), "[" * 100_000],
    ids=lambda header: header[:12],
)
def test_a_malformed_header_is_refused(header):
    with pytest.raises(ValueError, match="not a safetensors header"):
        parse_header(header, 1 << 30)

"""What the bundle carries follows from what the source imports."""

import tomllib
from importlib.metadata import packages_distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from bundler import imports
from bundler.target import ROOT

# Their versions are those that the declared libraries choose.
COME_WITH_OTHERS = {"transformers", "tokenizers", "shiboken6", "pydantic_core", "yarl"}


def test_the_declared_dependencies_are_the_imported_ones():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = project["dependencies"] + project["optional-dependencies"]["vlm"]
    declared = {canonicalize_name(Requirement(line).name) for line in lines}
    modules = imports.imported_modules(ROOT / folder for folder in ("agent", "app", "resources"))
    owners = packages_distributions()
    tops = {name.partition(".")[0] for name in modules} - COME_WITH_OTHERS
    used = {top: set(map(canonicalize_name, owners.get(top, ()))) for top in tops}
    assert [top for top, names in used.items() if not names & declared] == []
    assert declared - set().union(*used.values()) == {"tiktoken"}  # which transformers imports


def test_parts_that_no_import_leads_to_are_left_out(tmp_path):
    kept = {
        "thunderloom/a.py": "import_module(f'mlx_vlm.speculative.{name}')",
        "mlx_vlm/__init__.py": "from .utils import load",
        "mlx_vlm/utils.py": "from . import (\n    sample,\n)",
        "mlx_vlm/sample.py": "",
        "mlx_vlm/speculative/b.py": "",
        "mlx_vlm/models/x/c.py": "from ...rope.deep import y\nfrom ..server import z",
        "mlx_vlm/rope/deep.py": "",
        "transformers/models/auto/modeling_auto.py": "",
        "transformers/models/x/tokenization_x.py": "",
    }
    unused = {"mlx_vlm/server/app.py": "from ..chat import x", "mlx_vlm/chat.py": ""}
    unused |= {"mlx_vlm/__pycache__/chat.cpython-312.pyc": ""}
    for name, text in (kept | unused | {"transformers/models/x/modeling_x.py": ""}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    imports.prune(tmp_path)
    assert {str(p.relative_to(tmp_path)) for p in tmp_path.rglob("*") if p.is_file()} == {*kept}

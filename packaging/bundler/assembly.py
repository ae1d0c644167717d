"""Puts a bundle together. Nothing is frozen: it holds an ordinary Python with ordinary packages."""

import hashlib
import inspect
import shutil
import tomllib
from collections.abc import Iterable
from pathlib import Path

from bundler import cpython, icon, imports, launcher, licences, macho, precompile, qt, wheels
from bundler.info import ICON, write_info
from bundler.shell import files_in, remove, run
from bundler.target import CACHE, PACKAGING, PYTHON, ROOT, Target, site_packages, this_platform
from thunderloom.protocol.bundle import Bundle

_PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
_WHEEL = _PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]


def assemble(target: Target) -> Bundle:
    """Not yet sealed."""
    bundle, runtime = target.bundle, _runtime(target)
    remove([bundle.path])
    shutil.copytree(runtime.path, bundle.path, symlinks=True)
    packages = [_add_package(source, bundle) for source in _own_packages()]
    _add_manual(bundle)
    imports.prune(site_packages(bundle))
    build = _digest((path for package in packages for path in files_in(package)), runtime.path.name)
    _compile(packages, bundle)
    (bundle.resources / ICON).write_bytes(icon.icns())
    shutil.copy(ROOT / "LICENSE", bundle.resources / "Licence.txt")
    write_info(bundle, target.variant, build)
    return bundle


def _runtime(target: Target) -> Bundle:
    """All but Thunderloom's own code. It takes minutes, so it is kept until its recipe changes."""
    steps = (cpython, launcher, licences, macho, precompile, qt, wheels)
    recipe = [Path(__file__), launcher.SOURCE, *(Path(inspect.getfile(step)) for step in steps)]
    inputs = [
        *recipe,
        *files_in(PACKAGING / "licences"),
        *files_in(PACKAGING / "missing-licences"),
        wheels.PINS,
        wheels.EXCLUDED,
        cpython.PINS,
    ]
    key = _digest(inputs, repr((target, qt.modules(), _PROJECT["project"]["dependencies"])))
    finished = CACHE / target.name / key
    if not finished.exists():
        remove([finished.parent])
        unfinished = Bundle(finished.with_suffix(".part"))
        _build_runtime(target, unfinished)
        unfinished.path.rename(finished)
    return Bundle(finished)


def _build_runtime(target: Target, bundle: Bundle) -> None:
    site, headers = site_packages(bundle), bundle.python / "include"
    cpython.lay_out(target.platform, bundle.python)
    remove([bundle.python / "bin"])
    launcher.build(target, bundle, headers / f"python{PYTHON}")
    remove([headers])
    wheels.install(target, site)
    qt.prune(site)
    macho.thin(bundle.path)
    notices = licences.gather(site, cpython.fetch(target.platform))
    bundle.licences.write_text(notices, encoding="utf-8")
    _compile([bundle.python / "lib"], bundle)


def _own_packages() -> list[Path]:
    return [ROOT / package for package in _WHEEL["packages"]]


def _add_manual(bundle: Bundle) -> None:
    for source, name in _WHEEL["force-include"].items():
        (target := site_packages(bundle) / name).parent.mkdir(exist_ok=True)
        (shutil.copytree if (ROOT / source).is_dir() else shutil.copy)(ROOT / source, target)


def _add_package(source: Path, bundle: Bundle) -> Path:
    litter = shutil.ignore_patterns("__pycache__", ".*")
    return shutil.copytree(source, site_packages(bundle) / source.name, ignore=litter)


def _compile(folders: list[Path], bundle: Bundle) -> None:
    run(_compiler(), "-I", "-B", precompile.__file__, CACHE / "bytecode", bundle.path, *folders)


def _compiler() -> Path:
    """The bundle's version of Python, for the machine that builds."""
    prefix = CACHE / f"python-{_digest([cpython.PINS])}"
    if not prefix.exists():
        cpython.lay_out(this_platform(), unfinished := prefix.with_suffix(".part"))
        unfinished.rename(prefix)
    return prefix / "bin" / f"python{PYTHON}"


def _digest(paths: Iterable[Path], text: str = "") -> str:
    digest = hashlib.sha256(text.encode())
    for path in paths:
        digest.update(path.name.encode() + path.read_bytes())
    return digest.hexdigest()[:16]

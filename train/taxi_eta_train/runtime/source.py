"""A fingerprint of the code that a stage runs, so that a code change invalidates its cache."""

import ast
import functools
import hashlib
import platform
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

import taxi_eta

_PACKAGE_ROOTS = {
    "taxi_eta": Path(taxi_eta.__file__).parent,
    "taxi_eta_train": Path(__file__).parents[1],
}


def compute_source_fingerprint(modules: Sequence[str]) -> str:
    """Return a hash of `modules` and their imports in this project, ignoring comments.

    It also covers the versions of Python and of the libraries that those modules import.
    """
    syntax_trees, library_versions = {}, {"python": platform.python_version()}
    pending = list(modules)
    while pending:
        name = pending.pop()
        package = name.partition(".")[0]
        if package not in _PACKAGE_ROOTS:
            library_versions |= _get_library_versions(package)
        elif name not in syntax_trees and (path := _find_source_file(name)):
            syntax_trees[name], imports = _parse_module(path)
            pending += imports
    identity = sorted(syntax_trees.items()), sorted(library_versions.items())
    return hashlib.sha256(repr(identity).encode()).hexdigest()


@functools.cache
def _get_library_versions(package: str) -> dict[str, str]:
    """Return the version of each installed distribution that provides the top-level `package`."""
    return {name: metadata.version(name) for name in _list_distributions().get(package, [])}


_list_distributions = functools.cache(metadata.packages_distributions)  # scans site-packages


@functools.cache
def _find_source_file(module: str) -> Path | None:
    package, *parts = module.split(".")
    if not parts:
        return None
    path = _PACKAGE_ROOTS[package].joinpath(*parts).with_suffix(".py")
    return path if path.is_file() else None


@functools.cache
def _parse_module(path: Path) -> tuple[str, list[str]]:
    """Return the file's syntax tree without docstrings, and the names that it imports."""
    tree = ast.parse(path.read_bytes())
    imports = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            imports += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""  # a docstring
    return ast.dump(tree), imports

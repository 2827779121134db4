"""Resolution of a bundle's directory."""

import os
from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).parents[1]


def get_shipped_bundle_directory() -> Path:
    """Return the bundle directory inside the wheel or, in a checkout, at the repository's root."""
    packaged = _PACKAGE_DIRECTORY / "artifacts"
    return packaged if packaged.is_dir() else _PACKAGE_DIRECTORY.parents[1] / "artifacts"


def is_shipped(directory: Path) -> bool:
    """Return whether `directory` is the shipped bundle's, or lies inside it."""
    return directory.resolve().is_relative_to(get_shipped_bundle_directory().resolve())


def find_bundle(directory: str | Path | None = None) -> Path:
    """Return `directory` if given, else $TAXI_ETA_ARTIFACTS, else the shipped bundle's."""
    return Path(directory or os.environ.get("TAXI_ETA_ARTIFACTS") or get_shipped_bundle_directory())

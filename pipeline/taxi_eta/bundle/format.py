"""The bundle format: a JSON manifest, and the files whose SHA-256 checksums it lists."""

import hashlib
import io
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from taxi_eta.system.errors import BadBundle

FORMAT_VERSION = 4
MANIFEST = "manifest.json"

_SHORT_CHECKSUM_LENGTH = 8


@dataclass(frozen=True)
class Bundle:
    """A bundle held in memory, so that replacing it on disk does not affect a running scorer."""

    manifest: dict[str, Any]
    files: dict[str, bytes]  # not verified: use `read`
    directory: Path = field(default=Path(), compare=False)  # for error messages

    @property
    def id(self) -> str:
        return self.manifest["checksum"][:_SHORT_CHECKSUM_LENGTH]

    @property
    def megabytes(self) -> float:
        return sum(map(len, self.files.values())) / 1e6

    def read(self, name: str) -> bytes:
        """Return a file's verified content. Verifying on use spares scoring the unused files."""
        if name not in self.files:
            raise BadBundle(f"{self.directory}: the bundle has no {name}")
        checksum = self.manifest["files"][name]
        if hashlib.sha256(self.files[name]).hexdigest() != checksum:
            path = self.directory / get_stored_name(name, checksum)
            raise BadBundle(f"{path}: damaged: its checksum does not match the manifest")
        return self.files[name]

    def load_array(self, name: str) -> np.ndarray:
        """Return the array in the file `{name}.npy`."""
        return np.load(io.BytesIO(self.read(f"{name}.npy")), allow_pickle=False)

    def load_npz(self, file_name: str) -> Mapping[str, np.ndarray]:
        """Return the arrays in an .npz file, by key."""
        return np.load(io.BytesIO(self.read(file_name)), allow_pickle=False)

    def with_updates(self, metadata: Mapping[str, Any], files: Mapping[str, bytes]) -> "Bundle":
        """Return a copy with the manifest entries in `metadata` and `files` added or replaced."""
        # Verified first, or a corrupt file would get a valid checksum.
        verified_files = {name: self.read(name) for name in self.files}
        return build_bundle({**self.manifest, **metadata}, {**verified_files, **files})


def build_bundle(metadata: Mapping[str, Any], files: dict[str, bytes]) -> Bundle:
    """Return a bundle of `files` whose manifest is `metadata` plus the version and checksums."""
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    manifest = {**metadata, "format_version": FORMAT_VERSION, "files": checksums}
    return Bundle(manifest | {"checksum": _compute_manifest_checksum(manifest)}, files)


def serialize_arrays(arrays: Mapping[str, np.ndarray]) -> dict[str, bytes]:
    """Return one .npy file per array, by file name: the inverse of `Bundle.load_array`."""
    buffers = {name: io.BytesIO() for name in arrays}
    for name, buffer in buffers.items():
        np.save(buffer, arrays[name], allow_pickle=False)
    return {f"{name}.npy": buffer.getvalue() for name, buffer in buffers.items()}


def serialize_npz(arrays: Mapping[str, ArrayLike]) -> bytes:
    """Return one compressed .npz file: the inverse of `Bundle.load_npz`."""
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **arrays)  # type: ignore[arg-type]
    return buffer.getvalue()


def get_stored_name(name: str, checksum: str) -> str:
    """Return a file's name on disk. It includes the checksum, so two bundles' files coexist."""
    return name.replace(".", f".{checksum[:_SHORT_CHECKSUM_LENGTH]}.", 1)


def read_unmigrated_bundle(directory: Path) -> Bundle:
    """Return the bundle in `directory`, in the format version that it was written in."""
    while True:
        manifest = read_manifest(directory)
        try:
            files = {
                name: (directory / get_stored_name(name, checksum)).read_bytes()
                for name, checksum in manifest["files"].items()
            }
            return Bundle(manifest, files, directory)
        except OSError as error:
            # A changed manifest means that a writer has just replaced the bundle: retry.
            if read_manifest(directory) == manifest:
                cause = f"missing from the bundle: {error.strerror}"
                raise BadBundle(f"{error.filename}: {cause}") from error


def read_manifest(directory: Path) -> dict[str, Any]:
    """Return the manifest in `directory`, after checking its version and checksum."""
    path = directory / MANIFEST
    try:
        manifest = json.loads(path.read_bytes())
        version = int(manifest["format_version"])
    except OSError as error:
        raise BadBundle(f"{directory}: no bundle here: {MANIFEST}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError) as error:
        raise BadBundle(f"{path}: damaged: not a bundle's manifest") from error
    if version > FORMAT_VERSION:
        raise BadBundle(
            f"{path}: format version {version} is newer than this release's {FORMAT_VERSION}; "
            "upgrade taxi-eta"
        )
    if manifest.get("checksum") != _compute_manifest_checksum(manifest):
        raise BadBundle(f"{path}: damaged: its checksum does not match")
    return manifest


def _compute_manifest_checksum(manifest: dict[str, Any]) -> str:
    content = {key: value for key, value in manifest.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()

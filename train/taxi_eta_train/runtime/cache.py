"""An on-disk cache, keyed by a hash of the inputs, the configuration and the code."""

import hashlib
import json
import re
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Generic, TypeVar

import joblib
from filelock import FileLock
from pydantic_core import to_jsonable_python

from taxi_eta.system.atomic import open_atomic
from taxi_eta_train.runtime.source import compute_source_fingerprint

T = TypeVar("T")

_MAX_CACHE_BYTES = 8 * 10**9
_LARGE_ENTRY_BYTES = 10**8
# Matches entries, their metadata and partial files. Eviction removes no other file.
_CACHE_FILE_PATTERN = re.compile(r"\.?([\w-]+-)?[0-9a-f]{16}\.[\w.]+")


@dataclass(frozen=True)
class CacheEntry(Generic[T]):
    """A reference to a cached result. Its `checksum` can be part of a later stage's key."""

    path: Path
    checksum: str
    warning: str

    def load(self) -> T:
        return joblib.load(self.path, mmap_mode="r")  # workers share one copy of large arrays


@dataclass(frozen=True)
class Cache:
    directory: Path
    created_at: float = field(default_factory=time.time)

    def get_path(self, name: str, modules: Sequence[str], key: object, suffix: str) -> Path:
        """Return the path of the result that the code in `modules` computes from `key`."""
        identity = to_jsonable_python([compute_source_fingerprint(modules), key])
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
        return self.directory / f"{name}-{digest[:16]}{suffix}"

    def lookup(self, path: Path) -> CacheEntry | None:
        """Return the entry at `path`, or None if it is missing or corrupt."""
        with suppress(OSError, ValueError, TypeError):
            metadata = json.loads(path.with_suffix(".json").read_bytes())
            entry: CacheEntry = CacheEntry(path, **metadata)
            if entry.checksum == _compute_checksum(path):
                self.touch([path, path.with_suffix(".json")])
                return entry
        return None

    def get_or_create(self, path: Path, write: Callable[[BinaryIO], str]) -> CacheEntry:
        """Return the entry at `path`. On a miss, `write` creates it and returns any warning."""
        self.directory.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):  # a concurrent run waits, then reuses the result
            if entry := self.lookup(path):
                return entry
            with open_atomic(path) as file:
                warning = write(file)
            metadata = {"checksum": _compute_checksum(path), "warning": warning}
            path.with_suffix(".json").write_text(json.dumps(metadata))
        self._evict_entries()
        return CacheEntry(path, **metadata)

    def touch(self, paths: Iterable[Path]) -> None:
        """Mark `paths` as used by this run, which protects them from its evictions."""
        for path in paths:
            path.touch()

    def _evict_entries(self) -> None:
        """Delete least recently used files until the cache fits in _MAX_CACHE_BYTES.

        Large files go first: tables take seconds to rebuild, while the small models take minutes.
        """
        with suppress(OSError):  # another process is evicting too, or has the file open
            files = [
                (path.stat(), path)
                for path in self.directory.rglob("*")
                if _CACHE_FILE_PATTERN.fullmatch(path.name)
            ]
            excess_bytes = sum(status.st_size for status, _ in files) - _MAX_CACHE_BYTES
            files.sort(key=lambda file: (file[0].st_size < _LARGE_ENTRY_BYTES, file[0].st_mtime))
            for status, path in files:
                is_used_by_this_run = status.st_mtime >= self.created_at - 1  # mtimes are coarse
                if excess_bytes > 0 and not is_used_by_this_run:
                    path.unlink()
                    excess_bytes -= status.st_size


def _compute_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

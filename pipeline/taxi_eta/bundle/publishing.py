"""Atomic replacement of the bundle in a directory, with an archive for rollback.

Messages and the docs call an archived bundle "kept", after the archive's directory.
"""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from taxi_eta.bundle.format import (
    MANIFEST,
    Bundle,
    get_stored_name,
    read_manifest,
    read_unmigrated_bundle,
)
from taxi_eta.bundle.lineage import list_learned_tlc_months
from taxi_eta.bundle.migration import read_bundle
from taxi_eta.system.atomic import open_atomic
from taxi_eta.system.errors import BadBundle, TaxiEtaError

MAX_ARCHIVED_BUNDLES = 5

# Inside the bundle's directory, because that may be all that a container has mounted.
_ARCHIVE_DIRECTORY = ".kept"
_ROLLED_BACK_MONTHS_FILE = f"{_ARCHIVE_DIRECTORY}/rolled_back_months.txt"  # one month a line
_LOCK_FILE = ".lock"
_ARCHIVED_NAME_PATTERN = re.compile(r"(\d+)-(\w+)(-undone)?")
_DAMAGED_ID = "damaged"


class ArchivedBundle(NamedTuple):
    """A bundle that was replaced. Its directory is valid for --artifacts and --against."""

    sequence_number: int
    id: str
    was_rolled_back: bool  # if so, the next rollback skips it
    directory: Path


def check_destination(directory: Path) -> None:
    """Create `directory`, or raise if it holds a foreign manifest. Training calls this first."""
    path = directory / MANIFEST
    if path.exists() and b'"format_version"' not in path.read_bytes():
        raise TaxiEtaError(f"{path}: not a bundle's manifest; move it, or choose another directory")
    _make_directory(directory)


def publish_bundle(bundle: Bundle, directory: Path) -> ArchivedBundle | None:
    """Write `bundle` to `directory`, and return the archived bundle that it replaced, if any."""
    check_destination(directory)
    with lock_directory(directory):
        return _replace_bundle(directory, bundle, is_rollback=False)


def roll_back_bundle(
    directory: Path, bundle_id: str | None = None
) -> tuple[ArchivedBundle, ArchivedBundle | None]:
    """Restore the archived bundle `bundle_id`, by default the latest.

    Return the restored bundle and the one that it replaced.
    """
    if not list_archived_bundles(directory):
        raise TaxiEtaError(f"{directory}: no earlier bundle is kept here")
    with lock_directory(directory):
        # A killed run may have archived a copy of the current bundle.
        excluded_ids = (_read_bundle_id(directory), _DAMAGED_ID)
        candidates = [
            archived
            for archived in list_archived_bundles(directory)
            if archived.id not in excluded_ids
        ]
        matches = [
            archived
            for archived in candidates
            if (archived.id == bundle_id if bundle_id else not archived.was_rolled_back)
        ]
        if not matches:
            cause = f"no bundle {bundle_id}" if bundle_id else "no earlier bundle"
            ids = ", ".join(archived.id for archived in candidates)
            choices = f"; --to takes {ids}" if ids else ""
            raise TaxiEtaError(f"{directory}: {cause} is kept here{choices}")
        restored = read_unmigrated_bundle(matches[0].directory)
        _record_rolled_back_months(directory, restored)
        return matches[0], _replace_bundle(directory, restored, is_rollback=True)


def list_archived_bundles(directory: Path) -> list[ArchivedBundle]:
    """Return the bundles archived in `directory`, the latest first."""
    archived_bundles = (
        ArchivedBundle(int(match[1]), match[2], bool(match[3]), path)
        for path in (directory / _ARCHIVE_DIRECTORY).glob("*")
        if (match := _ARCHIVED_NAME_PATTERN.fullmatch(path.name))
    )
    return sorted(archived_bundles, reverse=True)


def read_rolled_back_months(directory: Path) -> set[str]:
    """Return the TLC's months that any rollback in `directory` removed from its bundle."""
    path = directory / _ROLLED_BACK_MONTHS_FILE
    return set(path.read_text().splitlines()) if path.exists() else set()


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory` and hold its reentrant write lock, waiting for any other writer."""
    from filelock import FileLock  # slow to import, and `info` only lists the archive

    _make_directory(directory)
    # The lock file is never deleted, since another process may be waiting on it.
    with FileLock(directory / _LOCK_FILE, is_singleton=True):
        _chown_to_parent_owner(directory / _LOCK_FILE)
        yield


def _record_rolled_back_months(directory: Path, restored: Bundle) -> None:
    with suppress(BadBundle):  # the months of a damaged bundle are unknown
        months = list_learned_tlc_months(read_manifest(directory))
        months -= list_learned_tlc_months(restored.manifest)
        lines = "\n".join(sorted(months | read_rolled_back_months(directory)))
        _write_file(directory / _ROLLED_BACK_MONTHS_FILE, lines.encode())


def _replace_bundle(directory: Path, bundle: Bundle, *, is_rollback: bool) -> ArchivedBundle | None:
    contents = {
        get_stored_name(name, checksum): bundle.read(name)
        for name, checksum in bundle.manifest["files"].items()
    }
    manifest = json.dumps(bundle.manifest, indent=1).encode() + b"\n"
    has_bundle = (directory / MANIFEST).exists()
    replaced = _archive_bundle(directory, is_rollback=is_rollback) if has_bundle else None
    _install_files(directory, contents | {MANIFEST: manifest})
    _prune_archive(directory)
    return replaced if replaced and replaced.directory.exists() else None


def _prune_archive(directory: Path) -> None:
    """Delete duplicates and all but the latest few, sparing the latest that has no updates."""
    seen_ids, archived_bundles = {_read_bundle_id(directory)}, list_archived_bundles(directory)
    latest_without_updates = next(
        (archived for archived in archived_bundles if _has_no_updates(archived.directory)), None
    )
    for archived in archived_bundles:
        is_expired = len(seen_ids) > MAX_ARCHIVED_BUNDLES and archived != latest_without_updates
        if archived.id in seen_ids or is_expired:
            shutil.rmtree(archived.directory)
        seen_ids.add(archived.id)


def _install_files(directory: Path, contents: dict[str, bytes]) -> None:
    """Write `contents` in order, the manifest last, then delete the files that it does not list."""
    previous_names = _list_stored_names(directory)
    try:
        for name, content in contents.items():
            _write_file(directory / name, content)
    finally:
        current_names = _list_stored_names(directory) | {MANIFEST}
        for name in (previous_names | contents.keys()) - current_names:
            (directory / name).unlink(missing_ok=True)


def _archive_bundle(directory: Path, *, is_rollback: bool) -> ArchivedBundle:
    """Copy the bundle in `directory`, or the remaining files of a damaged one, to the archive."""
    staging = directory / _ARCHIVE_DIRECTORY / "partial"
    shutil.rmtree(staging, ignore_errors=True)
    _make_directory(staging)
    for name in (*_list_stored_names(directory), MANIFEST):
        with suppress(FileNotFoundError):
            _write_file(staging / name, (directory / name).read_bytes())
    numbers = (archived.sequence_number for archived in list_archived_bundles(directory))
    sequence_number, bundle_id = 1 + max(numbers, default=0), _read_bundle_id(directory)
    target = staging.with_name(f"{sequence_number}-{bundle_id}{'-undone' if is_rollback else ''}")
    return ArchivedBundle(sequence_number, bundle_id, is_rollback, staging.rename(target))


def _make_directory(directory: Path) -> None:
    for path in (*reversed(directory.parents), directory):
        if not path.is_dir():
            path.mkdir(exist_ok=True)
            _chown_to_parent_owner(path)


def _write_file(path: Path, content: bytes) -> None:
    with open_atomic(path) as file:
        file.write(content)
    _chown_to_parent_owner(path)


def _chown_to_parent_owner(path: Path) -> None:
    """Keep what a container writes as root accessible to the user who mounted the directory."""
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        parent = path.parent.stat()
        with suppress(OSError):  # some mounts do not support ownership
            os.chown(path, parent.st_uid, parent.st_gid, follow_symlinks=False)


def _read_bundle_id(directory: Path) -> str:
    with suppress(BadBundle):
        return read_bundle(directory).id
    return _DAMAGED_ID


def _has_no_updates(directory: Path) -> bool:
    with suppress(BadBundle):
        return not read_manifest(directory).get("updates")
    return False


def _list_stored_names(directory: Path) -> set[str]:
    with suppress(BadBundle):
        checksums = read_manifest(directory)["files"]
        return {get_stored_name(name, checksum) for name, checksum in checksums.items()}
    return set()

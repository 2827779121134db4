"""Atomic file writes: a failure leaves the existing file unchanged."""

import errno
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, BinaryIO, cast

_DESCRIPTOR_DIRECTORY = r"/dev/fd|/proc/\d+(/task/\d+)?/fd"
_MAX_SYMLINK_DEPTH = 40
_MAX_BUFFERED_BYTES = 2**26  # a read-only container may have no temporary directory


@contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file that is renamed to `path` if the block exits without an exception.

    If `path` cannot be renamed over, as when it is a bind mount, the complete content is copied
    into it instead. A device, pipe or open descriptor is written directly.
    """
    if (descriptor := find_file_descriptor(path)) is not None:
        # Reopening /dev/stdout would truncate a log that the shell is appending to.
        with os.fdopen(os.dup(descriptor), "wb") as stream:
            yield stream
        return
    if path.exists() and not path.is_file():
        with path.open("wb") as stream:
            yield stream
        return
    target = path.resolve()
    temporary_path = target.with_name(f".{target.name[:64]}.{os.urandom(6).hex()}.part")
    try:
        if target.exists() and not os.access(target.parent, os.W_OK):
            with tempfile.SpooledTemporaryFile(_MAX_BUFFERED_BYTES) as buffer:
                yield cast(BinaryIO, buffer)
                _overwrite_file(target, buffer)
            return
        with temporary_path.open("xb") as file:
            if target.exists():
                _copy_owner_and_mode(target.stat(), temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        try:
            temporary_path.replace(target)
        except OSError as error:
            if error.errno not in (errno.EBUSY, errno.EXDEV, errno.EPERM):
                raise
            with temporary_path.open("rb") as content:
                _overwrite_file(target, content)
    except OSError as error:
        if error.filename in (None, str(temporary_path)):
            error.strerror = error.strerror or str(error)  # Polars sets only a message
            error.filename = str(path)
        raise
    finally:
        if temporary_path.exists():
            temporary_path.unlink()


def _overwrite_file(target: Path, content: IO[bytes]) -> None:
    content.seek(0)
    with target.open("wb") as file:
        shutil.copyfileobj(content, file)


def find_file_descriptor(path: Path) -> int | None:
    """Return the descriptor that `path` refers to if it is, or links to, a path like /dev/fd/3."""
    for _ in range(_MAX_SYMLINK_DEPTH):
        directory = path.parent.resolve()
        if path.name.isdecimal() and re.fullmatch(_DESCRIPTOR_DIRECTORY, directory.as_posix()):
            return int(path.name)
        if not path.is_symlink():
            break
        path = directory / path.readlink()
    return None


def _copy_owner_and_mode(status: os.stat_result, path: Path) -> None:
    """Apply `status` to `path`, so that a container running as root preserves the owner."""
    if hasattr(os, "chown"):
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):  # only root may change the owner
                os.chown(path, owner, group)
    with suppress(PermissionError):  # some mounted file systems have no modes
        path.chmod(stat.S_IMODE(status.st_mode))

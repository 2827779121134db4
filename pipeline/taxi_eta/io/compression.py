"""Decompression of gzip, bzip2 and xz files."""

import io
from collections.abc import Callable
from typing import IO, TYPE_CHECKING, cast

if TYPE_CHECKING:
    from bz2 import BZ2Decompressor
    from lzma import LZMADecompressor

    from _typeshed import WriteableBuffer

_GZIP_MAGIC, _BZIP2_MAGIC, _XZ_MAGIC = b"\x1f\x8b", b"BZh", b"\xfd7zXZ"
COMPRESSION_MAGIC = (_GZIP_MAGIC, _BZIP2_MAGIC, _XZ_MAGIC)

_CHUNK_BYTES = 2**16


def open_decompressed(file: IO[bytes], head: bytes) -> IO[bytes]:
    """Return the seekable content of `file`, whose first bytes `head` match COMPRESSION_MAGIC."""
    if head.startswith(_GZIP_MAGIC):
        import gzip

        return cast(IO[bytes], gzip.open(file))
    if head.startswith(_BZIP2_MAGIC):
        import bz2

        return io.BufferedReader(_MultiStreamReader(file, bz2.BZ2Decompressor))
    import lzma

    return io.BufferedReader(_MultiStreamReader(file, lzma.LZMADecompressor))


class _MultiStreamReader(io.RawIOBase):
    """Reads concatenated streams, as pbzip2 writes them, and raises at an invalid one.

    `bz2.open` and `lzma.open` ignore an invalid later stream, which would drop its rows.
    """

    def __init__(
        self, file: IO[bytes], make_decompressor: "Callable[[], BZ2Decompressor | LZMADecompressor]"
    ) -> None:
        self._file, self._make_decompressor = file, make_decompressor
        self._rewind()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        data = self._decompress(len(view))
        view[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        target = {io.SEEK_SET: offset, io.SEEK_CUR: self._offset + offset}[whence]
        if target < self._offset:
            self._rewind()
        while self._offset < target and self._decompress(min(target - self._offset, _CHUNK_BYTES)):
            pass
        return self._offset

    def _rewind(self) -> None:
        self._file.seek(0)
        self._decompressor = self._make_decompressor()
        self._offset = 0  # in the decompressed content

    def _decompress(self, max_bytes: int) -> bytes:
        """Return the next bytes, which are empty only at the end of the last stream."""
        data = b""
        while not data:
            compressed = b""
            if self._decompressor.eof:
                compressed = self._decompressor.unused_data or self._file.read(_CHUNK_BYTES)
                if not compressed:
                    break
                self._decompressor = self._make_decompressor()
            elif self._decompressor.needs_input:
                compressed = self._file.read(_CHUNK_BYTES)
                if not compressed:
                    raise EOFError("the file ended before the end-of-stream marker")
            data = self._decompressor.decompress(compressed, max_bytes)
        self._offset += len(data)
        return data

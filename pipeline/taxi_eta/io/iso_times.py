"""A fast path for the challenge's time format, 2024-02-14T08:30:00."""

import numpy as np
import polars as pl

from taxi_eta.domain.times import EARLIEST_YEAR, ISO_LENGTH, LATEST_YEAR

_CHUNK_ROWS = 2**14  # a chunk's bytes fit in the CPU cache
_TEMPLATE = np.frombuffer(b"0000-00-00T00:00:00", np.uint8)[:, None]
# After subtracting the template, a digit is 0 to 9 and a separator is 0.
_MAX_DIGITS = np.array([int(digit) for digit in "9999019039029059059"], np.uint8)
_SEPARATOR_INDEX = len("2024-02-14")
_MONTHS = np.arange(f"{EARLIEST_YEAR}-01", f"{LATEST_YEAR + 1}-02", dtype="datetime64[M]")
_FIRST_DAYS = _MONTHS.astype("datetime64[D]").astype(np.int32)
_MONTH_LENGTHS = np.diff(_FIRST_DAYS).astype(np.uint8)


def parse_iso_times(text: pl.Series) -> np.ndarray | None:
    """Return datetime64[ms], or None unless every value has that format and a valid year.

    A null gives NaT. A space may replace the T, if it does so in every row.
    """
    lengths = text.str.len_bytes()
    if not lengths.min() == lengths.max() == ISO_LENGTH:
        return None
    if text.has_nulls():
        times = parse_iso_times(text.fill_null(text.drop_nulls()[0]))
        if times is not None:
            times[text.is_null().to_numpy()] = np.datetime64("NaT")
        return times
    characters = text.cast(pl.Binary).bin.reinterpret(dtype=pl.Array(pl.UInt8, ISO_LENGTH))
    rows = characters.to_numpy()
    template = _TEMPLATE.copy()
    if rows[0, _SEPARATOR_INDEX] == ord(" "):
        template[_SEPARATOR_INDEX] = ord(" ")
    milliseconds = np.empty(len(rows), np.int64)
    for start in range(0, len(rows), _CHUNK_ROWS):
        chunk = slice(start, start + _CHUNK_ROWS)
        digits = rows[chunk].T.copy()  # [character, row]
        digits -= template  # a smaller byte wraps around
        if (seconds := _compute_epoch_seconds(digits)) is None:
            return None
        np.multiply(seconds, 1000, out=milliseconds[chunk])
    return milliseconds.view("datetime64[ms]")


def _compute_epoch_seconds(digits: np.ndarray) -> np.ndarray | None:
    """Return seconds since 1970 for `digits` of shape [character, row], or None if any is bad."""
    if (digits.max(axis=1) > _MAX_DIGITS).any():
        return None
    century, year, month, day, hour, minute, second = (
        digits[index] * 10 + digits[index + 1] for index in (0, 2, 5, 8, 11, 14, 17)
    )
    years_since_earliest = century * np.int32(100) + year - EARLIEST_YEAR
    month_index = years_since_earliest * 12 + month - 1
    is_month_valid = month.min() >= 1 and month.max() <= 12
    if not is_month_valid or month_index.min() < 0 or month_index.max() >= len(_MONTH_LENGTHS):
        return None
    if hour.max() > 23 or day.min() < 1 or (day > _MONTH_LENGTHS.take(month_index)).any():
        return None
    minutes = ((_FIRST_DAYS.take(month_index) + day - 1) * 24 + hour) * 60 + minute
    return minutes * np.int64(60) + second

"""Decoding of a geometry column of points."""

import math
import re
import struct
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

# Default names in GeoPandas, PostGIS and DuckDB, Socrata exports, and GDAL.
GEOMETRY_COLUMN_ALIASES = ("geometry", "geom", "the_geom", "wkt", "wkb_geometry")

_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?"
_WKT_POINT = re.compile(
    rf"(?:SRID=\d+;)?POINT\s*Z?M?\s*\(\s*({_NUMBER})\s+({_NUMBER})(?:\s+{_NUMBER}){{0,2}}\s*\)",
    re.IGNORECASE,
)
_HEX_WKB = re.compile(r"(?:[0-9a-fA-F]{2})+")
_WKB_POINT_TYPES = (1, 1001, 2001, 3001)  # XY, XYZ, XYM and XYZM
_EWKB_TYPE_MASK, _EWKB_SRID_FLAG = 0x0FFFFFFF, 0x20000000
_NO_POINT = math.nan, math.nan


class DecodedPoints(NamedTuple):
    """Coordinates of shape (row_count,), with NaN where a value is missing or not a point."""

    latitude: NDArray[np.float64]
    longitude: NDArray[np.float64]


def decode_points(column: pl.Series) -> DecodedPoints:
    """Decode WKT, WKB (binary or hexadecimal) or GeoArrow points, whose x is the longitude.

    Coordinates are not reprojected, so the caller's range check rejects a projected system.
    """
    if isinstance(column.dtype, pl.BaseExtension):
        column = column.ext.storage()
    x, y = np.array([_decode_point(value) for value in column.to_list()], float).reshape(-1, 2).T
    return DecodedPoints(latitude=y, longitude=x)


def _decode_point(value: object) -> tuple[float, float]:
    """Return (x, y)."""
    match value:
        case bytes():
            return _decode_wkb_point(value)
        case str() if wkt := _WKT_POINT.fullmatch(value.strip()):
            return float(wkt[1]), float(wkt[2])
        case str() if _HEX_WKB.fullmatch(value):
            return _decode_wkb_point(bytes.fromhex(value))
        case {"x": float(x), "y": float(y)} | [float(x), float(y), *_]:
            return x, y
    return _NO_POINT


def _decode_wkb_point(wkb: bytes) -> tuple[float, float]:
    byte_order = "<" if wkb.startswith(b"\x01") else ">"
    try:
        (geometry_type,) = struct.unpack_from(f"{byte_order}I", wkb, offset=1)
        coordinates_offset = 9 if geometry_type & _EWKB_SRID_FLAG else 5
        x, y = struct.unpack_from(f"{byte_order}2d", wkb, coordinates_offset)
    except struct.error:
        return _NO_POINT
    return (x, y) if geometry_type & _EWKB_TYPE_MASK in _WKB_POINT_TYPES else _NO_POINT

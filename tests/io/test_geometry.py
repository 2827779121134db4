import struct

import numpy as np
import polars as pl
import pytest

from taxi_eta.io.geometry import decode_points

X, Y = -73.9772, 40.7527
WKB = struct.pack("<BI2d", 1, 1, X, Y)
EWKB_WITH_SRID_AND_Z = struct.pack("<BII3d", 1, 0xA0000001, 4326, X, Y, 12)

POINTS = {
    "WKT": f"POINT ({X} {Y})",
    "WKT in lower case": f" point({X} {Y}) ",
    "WKT with an elevation": f"POINT Z ({X} {Y} 12)",
    "EWKT": f"SRID=4326;POINT({X} {Y})",
    "WKB": WKB,
    "big-endian ISO WKB with an elevation": struct.pack(">BI3d", 0, 1001, X, Y, 12),
    "hexadecimal EWKB": EWKB_WITH_SRID_AND_Z.hex().upper(),
    "GeoArrow struct": {"x": X, "y": Y},
    "GeoArrow interleaved": [X, Y],
}
NON_POINTS = {
    "empty WKT": "POINT EMPTY",
    "WKT line": f"LINESTRING ({X} {Y}, {X} 41)",
    "WKB line": struct.pack("<BII4d", 1, 2, 2, X, Y, X, 41),
    "truncated WKB": WKB[:-1],
    "integer": 132,
}


@pytest.mark.parametrize("encoding", POINTS)
def test_decode_points_returns_latitude_and_longitude(encoding):
    latitude, longitude = decode_points(pl.Series([POINTS[encoding], None]))
    np.testing.assert_array_equal([latitude, longitude], [[Y, np.nan], [X, np.nan]])


@pytest.mark.parametrize("kind", NON_POINTS)
def test_decode_points_returns_nan_for_other_values(kind):
    assert np.isnan(decode_points(pl.Series([NON_POINTS[kind]]))).all()


def test_decode_points_reads_extension_type():
    column = pl.Series([WKB]).ext.to(pl.Extension("geoarrow.wkb", pl.Binary))
    np.testing.assert_array_equal(decode_points(column), [[Y], [X]])


def test_decode_points_accepts_empty_column():
    assert decode_points(pl.Series(dtype=pl.Binary)).latitude.shape == (0,)

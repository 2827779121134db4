import io
import zipfile

import numpy as np
import pytest
import shapefile
import shapely

from taxi_eta.domain.points import ZoneGrid
from taxi_eta_train.data.zone_grid import build_zone_grid, read_shapes, to_degrees

EAST, NORTH = 990_000, 210_000  # feet


def test_projection_matches_proj():
    corners = np.array([[913_000, 120_000], [1_068_000, 273_000]])
    expected = [[40.495761002, -74.256175279], [40.915597370, -73.696979083]]
    np.testing.assert_allclose(to_degrees(corners), expected, rtol=0, atol=1e-8)


def compute_agreement(grid, shapes, point_count):
    """Return the fraction of random points inside `shapes` that `grid` assigns correctly."""
    low, high = shapely.total_bounds(list(shapes.values())).reshape(2, 2)
    points = np.random.default_rng(0).uniform(low, high, (point_count, 2))
    exact = sum(zone * shapely.contains_xy(shape, *points.T) for zone, shape in shapes.items())
    return (grid.locate(*to_degrees(points).T) == exact)[exact > 0].mean()


@pytest.fixture
def shapes_path(tmp_path):
    """Zone 7 is a ring around zone 8, and zone 9 lies across 2,000 feet of water to the east."""
    center = shapely.Point(EAST, NORTH)
    shapes = {
        7: center.buffer(9_000) - center.buffer(4_000),
        8: center.buffer(4_000),
        9: shapely.box(EAST + 11_000, NORTH - 5_000, EAST + 15_000, NORTH + 5_000),
    }
    files = {"shp": io.BytesIO(), "dbf": io.BytesIO()}
    with shapefile.Writer(**files) as writer:
        writer.field("OBJECTID", "N")
        for zone, shape in shapes.items():
            writer.shape(shape)
            writer.record(zone)
    with zipfile.ZipFile(tmp_path / "zones.zip", "w") as archive:
        for suffix, file in files.items():
            archive.writestr(f"any/zones.{suffix}", file.getvalue())
    return tmp_path / "zones.zip"


def test_grid_is_exact_on_land_and_uses_nearest_zone_offshore(shapes_path):
    content = build_zone_grid(shapes_path)
    assert content == build_zone_grid(shapes_path)
    grid = ZoneGrid.from_bytes(content)
    assert compute_agreement(grid, read_shapes(shapes_path), 20_000) > 0.995
    eastward = np.array(
        [[EAST + feet, NORTH] for feet in (0, 9_700, 10_300, 16_000, 17_000, 90_000)]
    )
    assert grid.locate(*to_degrees(eastward).T).tolist() == [8, 7, 9, 9, 265, 265]


def test_grid_matches_point_in_polygon_on_real_shapes(real_trips):
    path = real_trips / "tlc/misc/taxi_zones.zip"
    assert (
        compute_agreement(ZoneGrid.from_bytes(build_zone_grid(path)), read_shapes(path), 100_000)
        > 0.997
    )

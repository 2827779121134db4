"""Rasterizes the TLC's zone shapes into the grid that maps coordinates to zones."""

import io
import zipfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyproj
import shapefile
import shapely
from rasterio.features import rasterize

from taxi_eta.domain.points import OUTSIDE_THE_CITY, ZoneGrid
from taxi_eta.system.errors import BadFile

_CELL_METERS = 7
_OFFSHORE_METERS = 400  # reaches the middle of the East River, but not Hoboken
_BLOCK_CELLS = 8  # the side of the blocks for which the nearest zone is found offshore
_METERS_PER_DEGREE = np.array([111_050, 84_500])  # of latitude and longitude, at New York
# Both systems use the NAD83 datum, so PROJ needs to download no grid.
_UNPROJECT = pyproj.Transformer.from_crs("EPSG:2263", "EPSG:4269")


def build_zone_grid(shapes: Path) -> bytes:
    """Return the bundle's `zone_grid.npz`, from the TLC's taxi_zones.zip at `shapes`."""
    outlines = read_shapes(shapes)
    cell = _CELL_METERS / _METERS_PER_DEGREE
    # From here on, coordinates are (row, column) in cells.
    polygons = shapely.transform(list(outlines.values()), lambda feet: to_degrees(feet) / cell)
    margin = _OFFSHORE_METERS // _CELL_METERS + 2 * _BLOCK_CELLS
    low, high = shapely.total_bounds(polygons).reshape(2, 2)
    corner = np.floor(low) - margin
    polygons = shapely.transform(polygons, lambda points: points - corner)

    # Zones are rasterized with decreasing buffers, so each block ends with its nearest zone.
    block_counts = np.ceil((high + margin - corner) / _BLOCK_CELLS).astype(int)
    blocks = np.full(block_counts, OUTSIDE_THE_CITY, np.int16)
    coarse = shapely.simplify(shapely.transform(polygons, lambda cells: cells / _BLOCK_CELLS), 0.2)
    for buffer_blocks in np.arange(_OFFSHORE_METERS / (_CELL_METERS * _BLOCK_CELLS), 0, -0.5):
        _rasterize_zones(blocks, shapely.buffer(coarse, buffer_blocks), outlines)
    raster = blocks.repeat(_BLOCK_CELLS, axis=0).repeat(_BLOCK_CELLS, axis=1)
    _rasterize_zones(raster, polygons, outlines)
    return ZoneGrid.from_raster(raster, corner * cell, cell).to_bytes()


def read_shapes(path: Path) -> dict[int, shapely.Geometry]:
    """Return each zone's shape by zone id, in EPSG:2263 feet."""
    try:
        with zipfile.ZipFile(path) as archive:
            shape_files = (name for name in archive.namelist() if name.endswith(".shp"))
            stem = min(shape_files, key=len).removesuffix("shp")
            shp, dbf = (io.BytesIO(archive.read(stem + suffix)) for suffix in ("shp", "dbf"))
    except (zipfile.BadZipFile, ValueError, KeyError) as error:
        raise BadFile(f"{path}: not a zip of the TLC's zone shapes") from error
    # LocationID mislabels zones 57, 104 and 105 in one release; OBJECTID is right in both.
    return {
        item.record["OBJECTID"]: shapely.geometry.shape(item.shape)
        for item in shapefile.Reader(shp=shp, dbf=dbf).iterShapeRecords()
    }


def to_degrees(feet: np.ndarray) -> np.ndarray:
    """Convert [point, (easting, northing)] in EPSG:2263 to [point, (latitude, longitude)]."""
    return np.column_stack(_UNPROJECT.transform(*feet.T))


def _rasterize_zones(raster: np.ndarray, polygons: np.ndarray, zones: Iterable[int]) -> None:
    """Write each zone id into the cells of `raster` whose centers lie in its polygon."""
    flipped = shapely.transform(polygons, np.fliplr)  # rasterio takes (column, row)
    rasterize(zip(flipped, zones, strict=True), out=raster)

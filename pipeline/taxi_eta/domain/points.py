"""Maps coordinates to zones with a raster of the city, so that no geometry library is needed."""

import io
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar, cast

import numpy as np

if TYPE_CHECKING:
    import polars as pl

GRID_FILE = "zone_grid.npz"
OUTSIDE_THE_CITY = 265  # the TLC's zone id

Point = tuple[float, float]  # latitude and longitude
Degrees = float | np.ndarray
NO_POINT = (np.nan, np.nan)

TIMES_SQUARE = (40.758, -73.9855)
MILES_PER_DEGREE = (69.0, 52.4)  # of latitude and of longitude, at Times Square

# From Philadelphia to Rhode Island. A point beyond is invalid, such as 0,0 or a swapped pair.
_REGION_LATITUDES = (39.0, 42.5)
_REGION_LONGITUDES = (-76.0, -71.0)

_Coordinate = TypeVar("_Coordinate", bound="Degrees | pl.Expr")


@dataclass(frozen=True)
class ZoneGrid:
    """A run-length encoded raster of zone ids, in row-major order from the south-west."""

    corner: np.ndarray  # latitude and longitude of the south-west corner
    cell_size: np.ndarray  # degrees of latitude and longitude
    shape: np.ndarray  # row and column counts; the border cells are outside the city
    run_starts: np.ndarray  # [run]: the index of its first cell
    run_zones: np.ndarray  # [run]: its zone id

    @classmethod
    def from_raster(
        cls, raster: np.ndarray, corner: np.ndarray, cell_size: np.ndarray
    ) -> "ZoneGrid":
        """Return the grid of `raster`, which has zone ids of shape [row, column]."""
        cells = raster.ravel()
        run_starts = np.flatnonzero(np.concatenate([[True], cells[1:] != cells[:-1]]))
        return cls(corner, cell_size, np.array(raster.shape), run_starts, cells[run_starts])

    @classmethod
    def from_bytes(cls, content: bytes) -> "ZoneGrid":
        """Return the grid in a bundle's GRID_FILE."""
        arrays = np.load(io.BytesIO(content), allow_pickle=False)
        return cls(
            corner=arrays["corner"],
            cell_size=arrays["cell"],
            shape=arrays["shape"],
            run_starts=np.cumsum(arrays["steps"], dtype=np.int32),
            run_zones=arrays["zones"],
        )

    def to_bytes(self) -> bytes:
        """Return the content of GRID_FILE. Run starts are delta-encoded, to compress better."""
        buffer = io.BytesIO()
        np.savez_compressed(
            buffer,
            corner=self.corner,
            cell=self.cell_size,
            shape=self.shape,
            zones=self.run_zones,
            steps=np.diff(self.run_starts, prepend=0).astype(np.int32),
        )
        return buffer.getvalue()

    def locate(self, latitude: Degrees, longitude: Degrees) -> np.ndarray:
        """Return the zone id of each point, or 0 if it is outside the region."""
        in_latitudes = _is_between(latitude, *_REGION_LATITUDES)
        in_longitudes = _is_between(longitude, *_REGION_LONGITUDES)
        row, column = self._to_cell_index(latitude, axis=0), self._to_cell_index(longitude, axis=1)
        run = self.run_starts.searchsorted(row * int(self.shape[1]) + column, side="right") - 1
        return self.run_zones[run] * (in_latitudes & in_longitudes)

    def _to_cell_index(self, degrees: Degrees, axis: int) -> np.ndarray:
        """Return the row (`axis` 0) or column index, clipped to the grid. NaN gives 0."""
        index = (degrees - self.corner[axis]) / self.cell_size[axis]
        return np.fmin(np.fmax(index, 0.0), self.shape.item(axis) - 1.0).astype(np.int32)


def project_to_miles(
    latitude: _Coordinate, longitude: _Coordinate
) -> tuple[_Coordinate, _Coordinate]:
    """Return the miles east and north of Times Square, in the type of the arguments."""
    east = (longitude - TIMES_SQUARE[1]) * MILES_PER_DEGREE[1]
    north = (latitude - TIMES_SQUARE[0]) * MILES_PER_DEGREE[0]
    return cast(_Coordinate, east), cast(_Coordinate, north)


def _is_between(degrees: Degrees, low: float, high: float) -> bool | np.ndarray:
    return (low <= degrees) & (degrees <= high)

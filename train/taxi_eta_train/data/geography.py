"""Attributes of zones and zone pairs that come from the map, and not from trips."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
import shapely

from taxi_eta.bundle.locations import get_shipped_bundle_directory
from taxi_eta.bundle.migration import read_bundle
from taxi_eta.domain.areas import AIRPORTS, STREET_GRID_ANGLE, compute_pair_areas
from taxi_eta.domain.points import GRID_FILE
from taxi_eta_train.data.zone_grid import build_zone_grid, read_shapes

ROUTE_TYPES = ("manhattan", "airport", "outer_borough", "same_zone", "unknown_zone")
BOROUGHS = ("Manhattan", "Brooklyn", "Queens", "Bronx", "Staten Island", "EWR")
SERVICE_ZONES = ("Yellow Zone", "Boro Zone", "Airports", "EWR")

_FEET_PER_MILE = 5280
_TIMES_SQUARE = (988_500, 215_500)  # feet, in EPSG:2263


@dataclass(frozen=True)
class Geography:
    zones: pl.DataFrame  # zone, name, borough, service_zone, east, north and area; in miles
    grid: bytes  # a serialized ZoneGrid, which is copied into the bundle

    @cached_property
    def pairs(self) -> pl.DataFrame:
        return _build_pair_attributes(self.zones)

    @cached_property
    def route_types(self) -> np.ndarray:
        """Each pair's index in ROUTE_TYPES."""
        return self.pairs["route"].to_numpy()

    @cached_property
    def areas(self) -> np.ndarray:
        """Each pair's index in AREAS."""
        return compute_pair_areas(self.zones.to_dicts())

    @cached_property
    def centroid_miles(self) -> np.ndarray:
        """The [zone, zone] distances between centroids; infinite for a zone without a shape."""
        centroids = self.zones.select("east", "north").to_numpy()
        miles = np.linalg.norm(centroids[:, None] - centroids, axis=-1)
        miles[np.isnan(miles)] = np.inf
        np.fill_diagonal(miles, 0)
        return miles


def load_shipped_geography() -> Geography:
    bundle = read_bundle(get_shipped_bundle_directory())
    zones = pl.read_json(bundle.read("zones.json"), infer_schema_length=None)
    return Geography(zones.cast({"zone": pl.Int16}), bundle.read(GRID_FILE))


def read_geography(lookup: Path, shapes: Path) -> Geography:
    """Read the TLC's zone lookup CSV and shapes zip. Coordinates are miles from Times Square."""
    names = pl.read_csv(lookup, glob=False).select(
        zone=pl.col("LocationID").cast(pl.Int16),
        name="Zone",
        borough="Borough",
        service_zone="service_zone",
    )
    outlines = {zone: _to_miles(shape) for zone, shape in read_shapes(shapes).items()}
    geometry = pl.DataFrame(
        {"zone": zone, "east": shape.centroid.x, "north": shape.centroid.y, "area": shape.area}
        for zone, shape in outlines.items()
    )
    zones = names.join(geometry.cast({"zone": pl.Int16}), on="zone", how="left")
    return Geography(zones.sort("zone"), build_zone_grid(shapes))


def _to_miles(shape: shapely.Geometry) -> shapely.Geometry:
    return shapely.transform(shape, lambda feet: (feet - _TIMES_SQUARE) / _FEET_PER_MILE)


def _build_pair_attributes(zones: pl.DataFrame) -> pl.DataFrame:
    """Return one row per pair, in pair order. A zone without a shape is put at Times Square."""
    east, north = pl.col("east").fill_null(0), pl.col("north").fill_null(0)
    ends = zones.select(
        "zone",
        x=east * math.cos(STREET_GRID_ANGLE) - north * math.sin(STREET_GRID_ANGLE),
        y=east * math.sin(STREET_GRID_ANGLE) + north * math.cos(STREET_GRID_ANGLE),
        radius=(pl.col("area").fill_null(1) / math.pi).sqrt(),
        borough=_encode_category("borough", BOROUGHS),
        service=_encode_category("service_zone", SERVICE_ZONES),
    )
    pickups, dropoffs = (ends.select(pl.all().name.prefix(p)) for p in ("pickup_", "dropoff_"))
    across, along = (pl.col(f"dropoff_{axis}") - pl.col(f"pickup_{axis}") for axis in "xy")
    # A trip within one zone still covers about the zone's radius.
    straight = (across**2 + along**2 + pl.col("pickup_radius") * pl.col("dropoff_radius")).sqrt()
    return pickups.join(dropoffs, how="cross", maintain_order="left_right").with_columns(
        route=_classify_route(),
        log_straight=straight.log(),
        heading_across=across / straight,
        heading_along=along / straight,
    )


def _encode_category(column: str, categories: tuple[str, ...]) -> pl.Expr:
    """Return the index of `column` in `categories`, or their count for any other value."""
    indices = {name: index for index, name in enumerate(categories)}
    return pl.col(column).replace_strict(indices, default=len(categories))


def _classify_route() -> pl.Expr:
    """Return an expression for a pair's index in ROUTE_TYPES."""
    zones = pl.col("pickup_zone", "dropoff_zone")
    boroughs = pl.col("pickup_borough", "dropoff_borough")
    return (
        pl.when(pl.any_horizontal(boroughs == len(BOROUGHS)))
        .then(ROUTE_TYPES.index("unknown_zone"))
        .when(pl.col("pickup_zone") == pl.col("dropoff_zone"))
        .then(ROUTE_TYPES.index("same_zone"))
        .when(pl.any_horizontal(zones.is_in([*AIRPORTS.values()])))
        .then(ROUTE_TYPES.index("airport"))
        .when(pl.any_horizontal(boroughs > 0))
        .then(ROUTE_TYPES.index("outer_borough"))
        .otherwise(ROUTE_TYPES.index("manhattan"))
    )

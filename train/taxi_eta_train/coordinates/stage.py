"""Gives a bundle a coordinate model: a newly fitted one, or else the shipped one."""

from pathlib import Path

import numpy as np

from taxi_eta.bundle.format import Bundle, serialize_arrays
from taxi_eta.bundle.locations import get_shipped_bundle_directory
from taxi_eta.bundle.migration import read_bundle
from taxi_eta.domain.days import to_date
from taxi_eta.domain.zones import Zones
from taxi_eta.model.coordinates import (
    CALIBRATION_FILE,
    GRAPH_FILE,
    MANIFEST_KEY,
    MINUTE_WEIGHTS,
    PAIR_MEANS,
    REPRESENTATIVE_POINTS,
    ZONE_SHIFTS,
)
from taxi_eta.model.distance import PAIR_MILES
from taxi_eta_train.coordinates.calibration import PAIR_STATISTICS, fit_calibration
from taxi_eta_train.coordinates.fitting import fit_coordinate_model
from taxi_eta_train.coordinates.pair_miles import estimate_pair_miles
from taxi_eta_train.coordinates.roads import read_road_graph
from taxi_eta_train.coordinates.settings import CoordinateConfig
from taxi_eta_train.coordinates.trips import select_point_trips
from taxi_eta_train.data.dataset import DAY, TripDataset
from taxi_eta_train.runtime.cache import Cache
from taxi_eta_train.runtime.progress import log_message
from taxi_eta_train.runtime.stages import Stage, run_stages_in_subprocesses

_ARRAYS = PAIR_MEANS, ZONE_SHIFTS, MINUTE_WEIGHTS, REPRESENTATIVE_POINTS, PAIR_STATISTICS
_MODEL_FILES = (GRAPH_FILE, *(f"{name}.npy" for name in _ARRAYS))


def attach_coordinate_model(
    bundle: Bundle,
    dataset: TripDataset,
    config: CoordinateConfig,
    seed: int,
    cache_directory: Path,
    streets: Path | None = None,
) -> Bundle:
    """Return `bundle` with a coordinate model that is calibrated to its zone models.

    The model is fitted to the trips with points in `dataset` and the road graph in the directory
    `streets`. Without the graph, or with too few trips, the shipped model is reused.
    """
    trips = select_point_trips(dataset, config)
    if streets is None or len(trips) < config.least_trips:
        log_message(
            "Reusing the shipped coordinate model. Fitting one takes a road graph (--streets) and "
            f"{config.least_trips:,} trips with points (offset.least_trips); found {len(trips):,}"
        )
        shipped = read_bundle(get_shipped_bundle_directory())
        return copy_coordinate_model(shipped, bundle, dataset, borrowed=True)

    roads = read_road_graph(streets)
    # The key leaves out the zone models and the trips without points, which do not affect the fit.
    checksums = trips.hash_rows().sum(), roads.edges.hash_rows().sum(), roads.positions.sum()
    arguments = trips, roads, Zones(bundle.read), config, seed
    stage = Stage("coordinates", fit_coordinate_model, arguments, key=(checksums, config, seed))
    (fitted,) = run_stages_in_subprocesses(Cache(cache_directory), stage)
    first_day, last_day = trips.select(first=DAY.min(), last=DAY.max()).row(0)
    metadata = {
        "trips": len(trips),
        "first_day": str(to_date(first_day)),
        "last_day": str(to_date(last_day)),
        "miles": config.miles,
        "borrowed": False,
    }
    return _calibrate(bundle.with_updates({MANIFEST_KEY: metadata}, fitted.load()), dataset)


def copy_coordinate_model(
    source: Bundle, bundle: Bundle, dataset: TripDataset, *, borrowed: bool
) -> Bundle:
    """Return `bundle` with the coordinate model of `source`, calibrated to its own zone models.

    `dataset` supplies the metered distances between zones. `borrowed` records in the manifest
    that the model was not fitted to the bundle's own trips.
    """
    metadata = source.manifest[MANIFEST_KEY] | {"borrowed": borrowed}
    files = {name: source.read(name) for name in _MODEL_FILES}
    return _calibrate(bundle.with_updates({MANIFEST_KEY: metadata}, files), dataset)


def _calibrate(bundle: Bundle, dataset: TripDataset) -> Bundle:
    """Return `bundle` with the two files that depend on its zone models and trips."""
    files = serialize_arrays({PAIR_MILES: estimate_pair_miles(bundle, dataset).astype(np.float16)})
    return bundle.with_updates({}, files | {CALIBRATION_FILE: fit_calibration(bundle).serialize()})

"""The typical driven distance between two zones."""

import numpy as np
import polars as pl

from taxi_eta.bundle.format import Bundle
from taxi_eta.domain.zones import N_PAIRS, N_ZONES, Zones
from taxi_eta_train.coordinates.calibration import PAIR_STATISTICS
from taxi_eta_train.data.dataset import DAY, PAIR, TripDataset

_RECENT_DAYS = 365
_METERED_MILES = (0.01, 100)  # a meter that failed shows 0
_PRIOR_PSEUDOCOUNT = 2  # trips


def estimate_pair_miles(bundle: Bundle, dataset: TripDataset) -> np.ndarray:
    """Return miles by pair: the median metered distance in the last year of `dataset`.

    It is shrunk towards the bundle's pair table, which covers all years, and that towards the
    coordinate model's distance, which follows the roads.
    """
    pair_table = bundle.load_array("routes")[1:, 1:].ravel()
    has_shape = np.array([zone["east"] is not None for zone in Zones(bundle.read).table])
    is_mapped = has_shape.repeat(N_ZONES) & np.tile(has_shape, N_ZONES)
    all_years = np.log(pair_table["miles"].astype(float).clip(_METERED_MILES[0]))
    by_road = np.where(is_mapped, bundle.load_array(PAIR_STATISTICS)["log_miles"], all_years)
    prior = _shrink(all_years, pair_table["trips"], by_road)

    trips = dataset.scan().filter(pl.col("miles").is_between(*_METERED_MILES))
    last_day = trips.select(DAY.max()).collect(engine="streaming").item() or 0
    recent = trips.filter(DAY.gt(last_day - _RECENT_DAYS)).group_by(PAIR)
    by_pair = recent.agg(pl.col("miles").median().log(), pl.len()).collect(engine="streaming")
    medians, counts = np.zeros((2, N_PAIRS))
    pair = by_pair["pair"].to_numpy()
    medians[pair], counts[pair] = by_pair["miles"], by_pair["len"]
    return np.exp(_shrink(medians, counts, prior))


def _shrink(estimates: np.ndarray, counts: np.ndarray, prior: np.ndarray) -> np.ndarray:
    return prior + counts / (counts + _PRIOR_PSEUDOCOUNT) * (estimates - prior)

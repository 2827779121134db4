"""An additive model of log duration, with one table per effect, fitted by backfitting."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from taxi_eta.domain.areas import PERIOD_OF_HOUR, PERIODS
from taxi_eta.domain.days import FIRST_DAY, N_DAYS, TRAFFIC_DAY_START
from taxi_eta.domain.requests import MAX_PASSENGERS
from taxi_eta.domain.zones import N_PAIRS
from taxi_eta_train.data.calendar import FIRST_NON_WORKING_DAY_CLASS, N_DAY_CLASSES, get_calendar
from taxi_eta_train.data.dataset import TRAINING_FLEETS, to_requests
from taxi_eta_train.data.geography import ROUTE_TYPES, Geography

TRIP_NOISE_STD = 0.3  # of a winsorized log residual
_WINSORIZE_LIMIT = 0.6
_BACKFIT_SWEEPS = 4

EFFECT_SHAPES = {
    "pair": (N_PAIRS,),
    "clock": (len(ROUTE_TYPES), N_DAY_CLASSES, 24),
    "fleet": (len(TRAINING_FLEETS), len(ROUTE_TYPES)),
    "passengers": (len(TRAINING_FLEETS), MAX_PASSENGERS + 1),
    "day": (len(TRAINING_FLEETS), N_DAYS),
}

# (weighted sum of partial residuals, sum of weights) -> the effect; all have the effect's shape.
Estimator = Callable[[np.ndarray, np.ndarray], np.ndarray]
# Effect name -> each trip's index in the effect's flattened table.
Cells = dict[str, np.ndarray]


class IndexedTrips(NamedTuple):
    """Each trip's target, weight and table indices. Every array has shape [trip]."""

    log_seconds: np.ndarray
    weight: np.ndarray
    pair: np.ndarray
    time: np.ndarray  # minutes since 1970-01-01
    fleet: np.ndarray
    day_row: np.ndarray  # the calendar row of the traffic day
    route_type: np.ndarray
    area: np.ndarray
    week_segment: np.ndarray
    cells: Cells


def index_trips(trips: pl.DataFrame, geography: Geography) -> IndexedTrips:
    """Return the indices of `trips`, which have the columns of a TripDataset and `weight`."""
    pair, time, fleet, passengers, _ = to_requests(trips)
    hours_since_epoch = (time - TRAFFIC_DAY_START) // 60
    day = hours_since_epoch // 24
    day_row, hour = day - FIRST_DAY, hours_since_epoch - 24 * day
    route_type = geography.route_types.take(pair).astype(np.intp)
    day_class = get_calendar()["profile"].to_numpy().take(day_row)
    is_day_off = day_class >= FIRST_NON_WORKING_DAY_CLASS
    # np.ravel_multi_index gives the same cells, several times more slowly.
    cells = {
        "pair": pair,
        "clock": (route_type * N_DAY_CLASSES + day_class) * 24 + hour,
        "fleet": fleet * len(ROUTE_TYPES) + route_type,
        "passengers": fleet * (MAX_PASSENGERS + 1) + passengers,
        "day": fleet * N_DAYS + day_row,
    }
    return IndexedTrips(
        log_seconds=np.log(trips["seconds"].to_numpy()),
        weight=trips["weight"].to_numpy(),
        pair=pair,
        time=time,
        fleet=fleet,
        day_row=day_row,
        route_type=route_type,
        area=geography.areas.take(pair),
        week_segment=is_day_off * len(PERIODS) + PERIOD_OF_HOUR.take(hour),
        cells=cells,
    )


@dataclass
class Decomposition:
    """The model's tables by effect name, in log seconds."""

    effects: dict[str, np.ndarray]

    @classmethod
    def from_pair_means(
        cls,
        shapes: Mapping[str, tuple[int, ...]],
        cells: Cells,
        weight: np.ndarray,
        target: np.ndarray,
    ) -> "Decomposition":
        """Return the starting point of `backfit`: each pair's mean `target`, and zero elsewhere."""
        model = cls({name: np.zeros(shape) for name, shape in shapes.items()})
        model.effects["pair"] = compute_weighted_mean(
            model.sum_by_cell(cells, "pair", weight * target),
            model.sum_by_cell(cells, "pair", weight),
        )
        return model

    def sum_effects(self, cells: Cells, *names: str) -> np.ndarray:
        """Return each trip's sum of the effects in `names`, by default of all effects."""
        total = np.zeros(len(cells["pair"]))
        for name in names or self.effects:
            total += self.effects[name].take(cells[name])
        return total

    def backfit(
        self,
        cells: Cells,
        weight: np.ndarray,
        target: np.ndarray,
        estimators: Mapping[str, Estimator],
    ) -> np.ndarray:
        """Refit each effect in `estimators`, in order, to its partial residuals.

        Return each trip's final winsorized residual.
        """
        residuals = target - self.sum_effects(cells)
        cell_weights = {name: self.sum_by_cell(cells, name, weight) for name in estimators}
        for _ in range(_BACKFIT_SWEEPS):
            for name, estimate in estimators.items():
                previous = self.effects[name]
                residual_totals = self.sum_by_cell(
                    cells, name, winsorize_residuals(residuals) * weight
                )
                partial_totals = residual_totals + cell_weights[name] * previous
                self.effects[name] = estimate(partial_totals, cell_weights[name])
                residuals -= (self.effects[name] - previous).take(cells[name])
        return winsorize_residuals(residuals)

    def sum_by_cell(self, cells: Cells, name: str, values: np.ndarray) -> np.ndarray:
        """Return the sum of the per-trip `values` in each cell of the effect `name`."""
        effect = self.effects[name]
        return np.bincount(cells[name], values, effect.size).reshape(effect.shape)


def winsorize_residuals(residuals: np.ndarray) -> np.ndarray:
    """Return log `residuals` with outliers clipped, which moves their mean toward the median."""
    return residuals.clip(-_WINSORIZE_LIMIT, _WINSORIZE_LIMIT)


def compute_weighted_mean(totals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return `totals / weights`, or zero where both are zero."""
    return totals / np.maximum(weights, 1e-9)


def make_shrinkage_estimator(
    axis: int, *, group_pseudocount: float, cell_pseudocount: float
) -> Estimator:
    """Return an estimator that shrinks each cell toward its mean along `axis`, and that toward 0.

    The pseudocounts are the strengths of those two priors, in trips.
    """

    def estimate_effect(totals: np.ndarray, weights: np.ndarray) -> np.ndarray:
        group_weight = weights.sum(axis, keepdims=True)
        group_mean = totals.sum(axis, keepdims=True) / (group_weight + group_pseudocount)
        return group_mean + (totals - weights * group_mean) / (weights + cell_pseudocount)

    return estimate_effect

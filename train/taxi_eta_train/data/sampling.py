"""Selects, weights and samples the training trips, and assigns their days to folds."""

import datetime as dt
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import polars as pl
from pydantic import Field

from taxi_eta.domain.days import N_DAYS, to_date, to_day_number
from taxi_eta.domain.zones import N_PAIRS
from taxi_eta.system.errors import TaxiEtaError
from taxi_eta_train.data.calendar import DAYS_PER_YEAR, get_calendar
from taxi_eta_train.data.dataset import (
    DAY,
    EXTRA_FLEET,
    FLEET,
    IS_PANDEMIC,
    PAIR,
    TRAINING_FLEETS,
    TripDataset,
)
from taxi_eta_train.runtime.settings import ConfigSection, Fraction, NonNegativeFloat, PositiveInt

MIN_DAYS = 3
MIN_TRIPS = 100

# A year's drift in a pair's pace equals the standard error of the mean of this many trips.
_DRIFT_EQUIVALENT_TRIPS = 1_000


class DataConfig(ConfigSection):
    rows: PositiveInt  # the maximum sample size; pair statistics use every trip
    folds: Annotated[int, Field(ge=3)]
    stratify_folds: bool = False
    half_life_years: NonNegativeFloat = 0  # of a trip's weight; 0 weights all years equally
    # Relative to the main fleet's weight of 1. A fleet that is not listed is excluded.
    fleet_weights: dict[Literal["green", "fhvhv", "extra"], Fraction] = Field(default_factory=dict)
    leave_out_pandemic: bool = False


@dataclass(frozen=True)
class TrainingWindow:
    """The trips that a run may train on."""

    dataset: TripDataset
    days: pl.DataFrame  # day, fleet, trips and weight, sorted by day and fleet
    main_fleet: int  # yellow if it has enough trips; the reference for other fleets' effects

    @property
    def first_day(self) -> int:
        return self.days["day"][0]

    @property
    def last_day(self) -> int:
        return self.days["day"][-1]

    @property
    def main_fleet_dataset(self) -> TripDataset:
        return self.dataset.filter(FLEET.eq(self.main_fleet))

    def iter_weighted_chunks(self) -> Iterator[pl.DataFrame]:
        """Yield every trip, with its `weight` in its pair's statistics.

        The weight is the day's, times a discount for each later year of the pair's trips. Early
        years therefore inform rare pairs, and hardly affect frequent ones.
        """
        year_count = (self.last_day - self.first_day) // 365 + 1
        cell = (self.last_day - DAY) // 365 * N_PAIRS + PAIR
        weight = self._look_up_day(pl.col("weight"))
        yearly_weights = np.zeros(year_count * N_PAIRS)
        for chunk in self.dataset.iter_chunks(cell.alias("cell"), weight.alias("weight")):
            np.add.at(yearly_weights, chunk["cell"].to_numpy(), chunk["weight"].to_numpy())
        discounts = _compute_drift_discounts(yearly_weights.reshape(year_count, N_PAIRS))
        discount = pl.lit(pl.Series(discounts.ravel())).gather(cell)
        for chunk in self.dataset.iter_chunks(description="weighted trips"):
            yield chunk.with_columns(weight=weight * discount)

    def sample(self, row_count: int, seed: int) -> pl.DataFrame:
        """Return about `row_count` trips, with a `weight` column.

        Each day contributes at most a quota that is proportional to its weight, so the sample does
        not depend on how densely the input files were sampled.
        """
        quota_per_weight = solve_capped_scale(
            self.days["weight"].to_numpy(), self.days["trips"].to_numpy(), row_count
        )
        day_probability = (quota_per_weight * pl.col("weight") / pl.col("trips")).clip(0, 1)
        probability = self._look_up_day(day_probability)
        # Subsampling a day already applies its weight, which must not be applied twice.
        weight = self._look_up_day((pl.col("weight") / day_probability).clip(0, 1))
        random = np.random.default_rng(seed)
        sampled = pl.concat(
            chunk.filter(probability > random.random(len(chunk)))
            for chunk in self.dataset.iter_chunks(description="sampling")
        )
        return sampled.with_columns(weight=weight).rechunk()

    def summarize(self) -> dict[str, object]:
        """Return the `training` entry of a bundle's manifest."""
        fleets = self.days.group_by(FLEET).agg(pl.sum("trips")).sort(FLEET)
        return {
            "first_day": str(to_date(self.first_day)),
            "last_day": str(to_date(self.last_day)),
            "rows": self.days["trips"].sum(),
            "fleets": {TRAINING_FLEETS[fleet]: trips for fleet, trips in fleets.iter_rows()},
        }

    def _look_up_day(self, value: pl.Expr) -> pl.Expr:
        """Return an expression that gives each trip the `value` of its row in `days`."""
        key = DAY * len(TRAINING_FLEETS) + FLEET
        keys, values = (column.to_numpy() for column in self.days.select(key=key, value=value))
        table = np.zeros(keys[-1] + 1)
        table[keys] = values
        return pl.lit(pl.Series(table)).gather(key)


def build_training_window(
    dataset: TripDataset, through: dt.date, config: DataConfig
) -> TrainingWindow:
    """Return the trips of `dataset` that `config` selects, up to and including `through`."""
    dataset = dataset.filter(DAY.le(to_day_number(through)))
    days = dataset.count_by_day()
    # The pandemic is kept if there would be too few trips without it.
    if config.leave_out_pandemic and _select_main_fleet(days.filter(~IS_PANDEMIC)) is not None:
        dataset, days = dataset.filter(~IS_PANDEMIC), days.filter(~IS_PANDEMIC)
    if (main_fleet := _select_main_fleet(days)) is None:
        raise TaxiEtaError(
            f"found {days['trips'].sum():,} usable trips on {days['day'].n_unique()} days up to "
            f"{through}; training needs {MIN_TRIPS} trips of one fleet on {MIN_DAYS} days "
            "(for later trips, see --not-for-challenge)"
        )
    fleet_weights = {
        TRAINING_FLEETS.index(name): weight
        for name, weight in config.fleet_weights.items()
        if weight
    }
    fleet_weights[main_fleet] = 1.0
    is_selected = FLEET.is_in(list(fleet_weights))
    fleet_weight = FLEET.replace_strict(fleet_weights, return_dtype=pl.Float64)
    age_years = (DAY.max() - DAY) / DAYS_PER_YEAR
    recency = 0.5 ** (age_years / config.half_life_years) if config.half_life_years else 1.0
    days = days.filter(is_selected).with_columns(weight=fleet_weight * recency)
    return TrainingWindow(dataset.filter(is_selected), days, main_fleet)


def solve_capped_scale(weights: np.ndarray, limits: np.ndarray, total: int) -> float:
    """Return the scale at which `minimum(scale * weights, limits)` sums to about `total`.

    Return infinity if the limits sum to no more than `total`.
    """
    weights, limits = weights[weights > 0].astype(float), limits[weights > 0].astype(float)
    if limits.sum() <= total:
        return np.inf
    scales = np.geomspace(total / weights.sum(), (limits / weights).max(), 50)
    totals = [np.minimum(limits, scale * weights).sum() for scale in scales]
    return float(np.interp(total, totals, scales))


def assign_day_folds(
    day_rows: np.ndarray, fold_count: int, *, stratify: bool, seed: int
) -> np.ndarray:
    """Return a fold for each calendar row: random for those in `day_rows`, and 0 for the rest.

    With `stratify`, each day type is spread evenly over the folds.
    """
    shuffled = np.random.default_rng(seed).permutation(np.unique(day_rows))
    if stratify:
        day_types = get_calendar()["day_type"].to_numpy()[shuffled]
        shuffled = shuffled[np.argsort(day_types, kind="stable")]
    folds = np.zeros(N_DAYS, np.intp)
    folds[shuffled] = np.arange(len(shuffled)) % fold_count
    return folds


def find_held_out_trips(
    day_rows: np.ndarray, folds: np.ndarray, is_main_fleet: np.ndarray
) -> np.ndarray:
    """Return a mask of the trips on one fold's ordinary days. All arrays have shape [trip].

    Calendar events are too rare to hold out, unless the main fleet has no other days.
    """
    is_eligible = get_calendar()["occasion"].to_numpy()[day_rows] == 0
    if not (is_eligible & is_main_fleet).any():
        is_eligible[:] = True
    return is_eligible & (folds == folds[is_eligible & is_main_fleet].min())


def _select_main_fleet(days: pl.DataFrame) -> int | None:
    """Return the first fleet with MIN_TRIPS trips on MIN_DAYS days, or None."""
    fleets = days.filter(FLEET != EXTRA_FLEET).group_by(FLEET).agg(pl.sum("trips"), days=pl.len())
    eligible = fleets.filter(pl.col("trips") >= MIN_TRIPS, pl.col("days") >= MIN_DAYS)
    return min(eligible["fleet"], default=None)


def _compute_drift_discounts(yearly_weights: np.ndarray) -> np.ndarray:
    """Return each year's weight in a Kalman filter of a pair's mean, by [years back, pair]."""
    retention = np.ones(yearly_weights.shape)
    precision = np.zeros(N_PAIRS)  # in trips
    for years_back in range(len(yearly_weights) - 1, 0, -1):
        precision += yearly_weights[years_back]
        retention[years_back] = 1 / (1 + precision / _DRIFT_EQUIVALENT_TRIPS)
        precision *= retention[years_back]
    return retention.cumprod(axis=0)

"""The baseline stage: time and fleet effects from a sample, then pair sums from every trip."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from taxi_eta.bundle.format import Bundle
from taxi_eta.domain.areas import AREAS, REGION_OF_AREA, REGIONS, WEEK_SEGMENTS
from taxi_eta.domain.days import FIRST_DAY, N_DAYS
from taxi_eta.domain.fleets import FLEETS
from taxi_eta.model.traffic import TrafficIndex
from taxi_eta_train.baseline.day_columns import (
    center_on_past_days,
    compute_recent_pace,
    estimate_holiday_effects,
)
from taxi_eta_train.baseline.decomposition import (
    EFFECT_SHAPES,
    Decomposition,
    Estimator,
    IndexedTrips,
    compute_weighted_mean,
    index_trips,
    make_shrinkage_estimator,
)
from taxi_eta_train.baseline.local_levels import (
    QUARTER_DAYS,
    estimate_local_levels,
    estimate_regional_levels,
    estimate_regional_seasons,
)
from taxi_eta_train.baseline.pairs import compute_pair_columns
from taxi_eta_train.baseline.season import DailyPace, Season, SeasonRegression
from taxi_eta_train.baseline.settings import BaselineConfig
from taxi_eta_train.baseline.sums import PairSums, sum_pairs
from taxi_eta_train.baseline.traffic_index import LevelComponents, build_historical_traffic
from taxi_eta_train.data.dataset import EXTRA_FLEET
from taxi_eta_train.data.geography import ROUTE_TYPES, Geography
from taxi_eta_train.data.plausibility import is_valid_trip
from taxi_eta_train.data.sampling import DataConfig, TrainingWindow, assign_day_folds

# Prior strengths are in trips.
_PASSENGER_PSEUDOCOUNT = 1_000
_DAY_PSEUDOCOUNT = 70
# Both shrink each route type toward the mean of all route types.
_estimate_clock = make_shrinkage_estimator(0, group_pseudocount=5, cell_pseudocount=20)
_estimate_fleets = make_shrinkage_estimator(1, group_pseudocount=1, cell_pseudocount=100)


class PretrainedPriors(NamedTuple):
    """Parameters of a pretrained bundle, used where the training trips cannot identify them."""

    fourier_coefficients: np.ndarray | None = None  # the season's Fourier coefficients
    log_miles: np.ndarray | None = None  # [pair]

    @classmethod
    def from_bundle(cls, bundle: Bundle | None) -> "PretrainedPriors":
        if bundle is None:
            return cls()
        miles = bundle.load_array("routes")["miles"][1:, 1:].ravel().astype(float)
        return cls(np.array(bundle.manifest["season_waves"]), np.log(miles))


class RouteResiduals(NamedTuple):
    """Sums over the sample, by [calendar row, route type]."""

    totals: np.ndarray  # of weight x residual
    weights: np.ndarray


@dataclass(frozen=True)
class Baseline:
    """The fitted baseline, from which features are computed with or without a fold."""

    sample: pl.DataFrame  # `weight` is 0 for invalid trips
    folds: np.ndarray  # [calendar row]
    main_fleet: int
    last_row: int  # the calendar row of the last training day
    traffic: TrafficIndex  # up to that day
    season: Season
    fold_seasons: list[Season]  # indexed by the excluded fold
    daily: DailyPace
    effects: dict[str, np.ndarray]  # "day" is the residual from the level and the season
    route_residuals: RouteResiduals
    sums: dict[int | None, PairSums]  # keyed by the excluded fold
    priors: PretrainedPriors

    def compute_columns(
        self, geography: Geography, config: BaselineConfig, excluded_fold: int | None = None
    ) -> dict[str, np.ndarray]:
        """Return the features that are estimated from trips, by name.

        The pair, season and holiday effects exclude the days of `excluded_fold`. The level and the
        clock and fleet effects do not, since one day's influence on them is negligible.
        """
        season = self.season if excluded_fold is None else self.fold_seasons[excluded_fold]
        columns = compute_pair_columns(
            self.sums[excluded_fold], geography, config, self.priors.log_miles
        )
        columns |= {
            "effect_season": season.season,
            "effect_fleet_season": season.fleet_seasons,
            "effect_fleet": self.effects["fleet"],
        }
        if config.holiday_effects:
            is_included = (self.folds != excluded_fold)[:, None]
            totals, weights = self.route_residuals
            columns["effect_holiday"] = estimate_holiday_effects(
                totals * is_included, weights * is_included
            )
        if config.recent_pace:
            trips = self.daily.trips[self.main_fleet]
            residuals = center_on_past_days(self.daily.pace[self.main_fleet] - season.season, trips)
            columns |= compute_recent_pace(
                residuals, trips, restore_empty_days=config.restore_empty_days
            )
        return columns


def fit_baseline(
    window: TrainingWindow,
    geography: Geography,
    data: DataConfig,
    config: BaselineConfig,
    priors: PretrainedPriors,
    seed: int,
) -> Baseline:
    """Return the baseline of the trips in `window`. `seed` fixes the sample and the folds."""
    sample = window.sample(data.rows, seed)
    is_valid = is_valid_trip(sample, geography) if config.robust_routes else pl.lit(True)
    sample = sample.with_columns(pl.col("weight") * is_valid)
    trips, main_fleet = index_trips(sample, geography), window.main_fleet
    last_row = window.last_day - FIRST_DAY
    folds = assign_day_folds(trips.day_row, data.folds, stratify=data.stratify_folds, seed=seed)

    # Pass 1: unconstrained day effects, from which the city's level and season are estimated.
    model = Decomposition.from_pair_means(
        EFFECT_SHAPES, trips.cells, trips.weight, trips.log_seconds
    )
    daily = _fit_daily_pace(model, trips)
    regression = SeasonRegression(
        daily,
        main_fleet,
        last_row,
        holidays=config.calendar,
        prior_fourier_coefficients=priors.fourier_coefficients,
    )
    season = regression.solve()

    # Pass 2: the level and season are fixed, and day effects are shrunk. Fleet effects and local
    # levels then take the persistent differences. Pair effects are as of the last day.
    last_level = season.level[last_row]
    city_level = season.level - last_level
    model.effects["pair"] += last_level
    model.effects["day"] = np.zeros(EFFECT_SHAPES["day"])
    _add_local_effects(model, trips, last_row)
    time_effect = city_level[trips.day_row] + season.get_effect(trips.day_row, trips.fleet)
    estimators = _select_estimators(config, main_fleet, last_row)
    residuals = model.backfit(
        trips.cells, trips.weight, trips.log_seconds - time_effect, estimators
    )
    levels = LevelComponents(city_level, model.effects["regional"], model.effects["local"])
    traffic = build_historical_traffic(levels, trips, residuals, main_fleet, last_row, geography)

    # Pass 3: every trip, net of all those effects, contributes to its pair.
    def deseasonalize(batch: IndexedTrips) -> np.ndarray:
        effect = model.sum_effects(batch.cells, "clock", "fleet", "passengers", "day")
        effect += traffic.compute_log_level(batch.pair, batch.time)
        effect += season.get_effect(batch.day_row, batch.fleet)
        return batch.log_seconds - effect

    chunks = (chunk.filter(is_valid) for chunk in window.iter_weighted_chunks())
    return Baseline(
        sample=sample,
        folds=folds,
        main_fleet=main_fleet,
        last_row=last_row,
        traffic=traffic,
        season=season,
        fold_seasons=[regression.solve(folds == fold) for fold in range(folds.max() + 1)],
        daily=daily,
        effects=model.effects,
        route_residuals=_sum_route_residuals(trips, residuals),
        sums=sum_pairs(trips, chunks, deseasonalize, folds, geography),
        priors=priors,
    )


def _fit_daily_pace(model: Decomposition, trips: IndexedTrips) -> DailyPace:
    """Fit the clock, day and pair effects of `model` in place, and return the day effects."""
    estimators: dict[str, Estimator] = {
        "clock": _estimate_clock,
        "day": compute_weighted_mean,
        "pair": compute_weighted_mean,
    }
    model.backfit(trips.cells, trips.weight, trips.log_seconds, estimators)
    counts = model.sum_by_cell(trips.cells, "day", trips.weight > 0)
    counts[EXTRA_FLEET] = 0  # an unrepresentative sample must not affect the level
    return DailyPace(model.effects["day"], counts)


def _add_local_effects(model: Decomposition, trips: IndexedTrips, last_row: int) -> None:
    """Add the effects of `local_levels.py` to `model` as zeros, and their cells to `trips`."""
    quarters_back = (last_row - trips.day_row) // QUARTER_DAYS
    years_back, region = quarters_back // 4, REGION_OF_AREA[trips.area]

    def add_effect(name: str, indices: tuple[np.ndarray, ...], shape: tuple[int, ...]) -> None:
        trips.cells[name] = np.ravel_multi_index(indices, shape)
        model.effects[name] = np.zeros(shape)

    local_shape = years_back.max() + 1, len(AREAS), len(WEEK_SEGMENTS)
    add_effect("local", (years_back, trips.area, trips.week_segment), local_shape)
    add_effect("regional", (quarters_back, region), (quarters_back.max() + 1, len(REGIONS)))
    add_effect("regional_season", (quarters_back % 4, region), (4, len(REGIONS)))


def _select_estimators(
    config: BaselineConfig, main_fleet: int, last_row: int
) -> dict[str, Estimator]:
    """Return the estimators of the second pass, in backfitting order."""
    estimators: dict[str, Estimator] = {
        "fleet": functools.partial(_estimate_fleet_differences, main_fleet=main_fleet),
        "clock": _estimate_clock,
    }
    if config.passengers:
        estimators["passengers"] = _estimate_passenger_effects
    if config.local_levels:
        estimators["local"] = estimate_local_levels
        estimators["regional_season"] = estimate_regional_seasons
        estimators["regional"] = estimate_regional_levels
    estimators["day"] = functools.partial(_estimate_day_shocks, last_row=last_row)
    estimators["pair"] = compute_weighted_mean
    return estimators


def _estimate_fleet_differences(
    totals: np.ndarray, weights: np.ndarray, *, main_fleet: int
) -> np.ndarray:
    """Return [fleet, route type] effects relative to `main_fleet`."""
    effects = _estimate_fleets(totals, weights)
    effects[main_fleet] = 0
    return effects


def _estimate_passenger_effects(totals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return [fleet, passenger count] effects relative to one passenger, the default count."""
    single_passenger_mean = compute_weighted_mean(totals, weights)[:, 1:2]
    has_single_passenger_trips = weights[:, 1:2] > 0
    effects = (totals - weights * single_passenger_mean) / (weights + _PASSENGER_PSEUDOCOUNT)
    effects *= has_single_passenger_trips
    effects[len(FLEETS) :] = 0
    return effects


def _estimate_day_shocks(totals: np.ndarray, weights: np.ndarray, *, last_row: int) -> np.ndarray:
    """Return [fleet, calendar row] effects, centered by quarter so that they absorb no trend."""
    rows = np.flatnonzero(weights.any(axis=0))
    quarters_back = (last_row - rows) // QUARTER_DAYS
    in_quarter = np.eye(quarters_back.max() + 1)[quarters_back]  # [row, quarter]
    day_totals, day_weights = totals[:, rows], weights[:, rows]
    quarter_means = compute_weighted_mean(day_totals @ in_quarter, day_weights @ in_quarter)
    centered_totals = day_totals - day_weights * quarter_means[:, quarters_back]
    shocks = np.zeros(totals.shape)
    shocks[:, rows] = centered_totals / (day_weights + _DAY_PSEUDOCOUNT)
    return shocks


def _sum_route_residuals(trips: IndexedTrips, residuals: np.ndarray) -> RouteResiduals:
    cells, cell_count = (
        trips.day_row * len(ROUTE_TYPES) + trips.route_type,
        N_DAYS * len(ROUTE_TYPES),
    )
    return RouteResiduals(
        totals=np.bincount(cells, trips.weight * residuals, cell_count).reshape(N_DAYS, -1),
        weights=np.bincount(cells, trips.weight, cell_count).reshape(N_DAYS, -1),
    )

"""Splits the city's daily log pace into a slowly moving level and a calendar-driven season.

The model is a Bayesian ridge regression on one observation per fleet and day. The level is a
random walk. So are the yearly harmonics, the weekday effects and the depth of holidays, from year
to year. Other fleets have their own level and their own deviation from the main fleet's season.
"""

import functools
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from taxi_eta.domain.days import N_DAYS
from taxi_eta_train.baseline.decomposition import TRIP_NOISE_STD
from taxi_eta_train.data.calendar import (
    DAYS_PER_YEAR,
    HOLIDAYS,
    MAJOR_HOLIDAYS,
    encode_cyclic,
    get_calendar,
)
from taxi_eta_train.data.regressors import (
    build_holiday_indicators,
    build_interactions,
    build_lags,
    build_rbf_basis,
    build_weekday_indicators,
    get_calendar_columns,
)

YEAR_DAYS = 364  # days; a whole number of weeks

# Standard deviations of the noise and of the coefficients' priors, in log pace.
_DAY_NOISE_STD = 0.03  # weather and events, which all fleets share
_FLEET_DAY_NOISE_STD = 0.02
_FOURIER_STD = 0.06
_SHORT_HISTORY_FOURIER_STD = 0.002
_WEEKDAY_STD = 0.03
_FLEET_CALENDAR_STD = 0.03
_LEVEL_STEP_STD = 0.007  # from knot to knot
_FLEET_LEVEL_STEP_STD = 0.01
_FOURIER_STEP_STD = 0.002  # of a low-frequency term, from year to year
_WEEKDAY_STEP_STD = 0.006
_HOLIDAY_STEP_STD = 0.01  # holidays are deeper in years of heavy traffic
_INTERCEPT_STD = 1e3  # in effect a flat prior

_LEVEL_KNOT_DAYS = 28
_HARMONIC_COUNT = 8
_LOW_FREQUENCY_TERM_COUNT = 6  # the sine and cosine of the first three harmonics
_MIN_SEASON_YEARS = 1.5  # a shorter history cannot separate a trend from a season
# Student-t noise, or the blizzard of 26 December 2010 would be forecast for every year.
_DEGREES_OF_FREEDOM = 4
_IRLS_ITERATIONS = 2


class DailyPace(NamedTuple):
    """The regression's observations. Both fields have shape [fleet, calendar row]."""

    pace: np.ndarray  # mean log duration, net of pair and hour
    trips: np.ndarray  # trip count; 0 marks a missing observation

    def exclude_days(self, day_rows: np.ndarray) -> "DailyPace":
        """Return a copy in which the calendar rows `day_rows` are missing."""
        trips = self.trips.copy()
        trips[:, day_rows] = 0
        return DailyPace(self.pace, trips)


class Season(NamedTuple):
    """The fitted components, in log pace."""

    level: np.ndarray  # [calendar row]; constant after the last day
    season: np.ndarray  # [calendar row]: the main fleet's, holidays included
    fleet_seasons: np.ndarray  # [calendar row, fleet]: the difference from `season`
    fourier_coefficients: np.ndarray  # the last year's coefficients of `build_fourier_terms`

    def get_effect(self, day_row: np.ndarray, fleet: np.ndarray) -> np.ndarray:
        """Return the seasonal effect for each element of `day_row` and `fleet`."""
        return self.season[day_row] + self.fleet_seasons[day_row, fleet]


class Terms(NamedTuple):
    """Regressors whose coefficients share a zero-mean normal prior."""

    values: np.ndarray  # [calendar row, term]
    prior_std: float
    fleet: int | None = None  # the only fleet that they apply to


def fit_season(
    daily: DailyPace,
    main_fleet: int,
    last_row: int,
    *,
    holidays: bool,
    prior_fourier_coefficients: np.ndarray | None = None,
) -> Season:
    """Return the level and season that fit `daily`, whose last calendar row is `last_row`.

    `prior_fourier_coefficients` is the prior mean if the history is too short to show a season.
    """
    return SeasonRegression(
        daily,
        main_fleet,
        last_row,
        holidays=holidays,
        prior_fourier_coefficients=prior_fourier_coefficients,
    ).solve()


class SeasonRegression:
    """The normal equations of `fit_season`, which can be solved again with some days excluded."""

    def __init__(
        self,
        daily: DailyPace,
        main_fleet: int,
        last_row: int,
        *,
        holidays: bool,
        prior_fourier_coefficients: np.ndarray | None = None,
    ) -> None:
        fleets, self._day_rows = np.nonzero(daily.trips)
        self._fleet_count = len(daily.trips)
        if prior_fourier_coefficients is None or not is_short_history(self._day_rows):
            prior_fourier_coefficients = np.zeros(build_fourier_terms().shape[1])
        self._prior_waves = prior_fourier_coefficients
        self._prior_season = build_fourier_terms() @ prior_fourier_coefficients
        self._terms = _build_terms(
            self._day_rows,
            last_row,
            other_fleets=sorted(set(fleets.tolist()) - {main_fleet}),
            holidays=holidays,
        )

        columns = []
        for terms in self._terms.values():
            applies = np.full(len(fleets), True) if terms.fleet is None else fleets == terms.fleet
            columns.append(terms.values[self._day_rows] * applies[:, None])
        target = daily.pace[fleets, self._day_rows] - self._prior_season[self._day_rows]
        design_and_target = np.column_stack([*columns, target])
        self._term_counts = [block.shape[1] for block in columns]
        prior_stds = np.repeat([t.prior_std for t in self._terms.values()], self._term_counts)
        self._prior_precision = np.diag(prior_stds**-2.0)

        sampling_variance = TRIP_NOISE_STD**2 / daily.trips[fleets, self._day_rows]
        variance = _DAY_NOISE_STD**2 + _FLEET_DAY_NOISE_STD**2 + sampling_variance
        self._set_observations(design_and_target, variance)
        for _ in range(_IRLS_ITERATIONS):
            residuals = target - design_and_target[:, :-1] @ self._solve_ridge(self._gram)
            t_weight = (_DEGREES_OF_FREEDOM + 1) / (_DEGREES_OF_FREEDOM + residuals**2 / variance)
            self._set_observations(design_and_target, variance / np.minimum(t_weight, 1))

    def solve(self, is_excluded: np.ndarray | None = None) -> Season:
        """Return the fit without the calendar rows where the mask `is_excluded` is true."""
        gram = self._gram
        if is_excluded is not None:
            excluded = self._whitened[is_excluded[self._day_rows]]
            gram = gram - excluded.T @ excluded
        solution = self._solve_ridge(gram).astype(np.float32)
        blocks = np.split(solution, np.cumsum(self._term_counts)[:-1])
        coefficients = dict(zip(self._terms, blocks, strict=True))

        level, season = np.zeros(N_DAYS), self._prior_season.copy()
        fleet_seasons = np.zeros((N_DAYS, self._fleet_count))
        for (component, name), terms in self._terms.items():
            effect = terms.values @ coefficients[component, name]
            if component == "level":
                level += effect
            elif component == "season":
                season += effect
            elif component == "fleet_season":
                fleet_seasons[:, terms.fleet] = effect
        waves = self._prior_waves + coefficients["season", "fourier"]
        return Season(level, season, fleet_seasons, waves)

    def _set_observations(self, design_and_target: np.ndarray, variance: np.ndarray) -> None:
        """Whiten the observations, [observation, term + 1], and compute their Gram matrix.

        Fleets share a day's noise, so the observations of one day are correlated. Subtracting a
        fraction of the day's precision-weighted mean makes them independent.
        """
        own_variance = variance - _DAY_NOISE_STD**2
        _, day = np.unique(self._day_rows, return_inverse=True)
        day_precision = np.bincount(day, 1 / own_variance)
        fraction = 1 - (1 + _DAY_NOISE_STD**2 * day_precision) ** -0.5
        mean_weights = (fraction / day_precision)[day] / own_variance
        shared = csr_array((mean_weights, (day, np.arange(len(day))))) @ design_and_target
        self._whitened = (design_and_target - shared[day]) / np.sqrt(own_variance)[:, None]
        self._gram = self._whitened.T @ self._whitened

    def _solve_ridge(self, gram: np.ndarray) -> np.ndarray:
        """Return the coefficients for a Gram matrix whose last row and column are the target's."""
        return np.linalg.solve(gram[:-1, :-1] + self._prior_precision, gram[:-1, -1])


def is_short_history(day_rows: np.ndarray) -> bool:
    """Return whether the calendar rows `day_rows` are too few to tell a season from a trend."""
    observed_days = len(np.unique(day_rows // _LEVEL_KNOT_DAYS)) * _LEVEL_KNOT_DAYS
    return observed_days < _MIN_SEASON_YEARS * YEAR_DAYS


def build_season_terms(
    day_rows: np.ndarray, drift_steps: np.ndarray, *, holidays: bool
) -> dict[str, Terms]:
    """Return the season's regressors by name, for a history of the calendar rows `day_rows`.

    Slowly changing effects are multiplied by `drift_steps`, from `build_random_walk_steps`.
    """
    fourier, weekdays = build_fourier_terms(), build_weekday_indicators()
    low_frequency = fourier[:, :_LOW_FREQUENCY_TERM_COUNT]
    is_short = is_short_history(day_rows)
    terms = {
        "fourier": Terms(fourier, _SHORT_HISTORY_FOURIER_STD if is_short else _FOURIER_STD),
        "weekday": Terms(weekdays, _WEEKDAY_STD),
        "weekday_steps": Terms(build_interactions(drift_steps, weekdays), _WEEKDAY_STEP_STD),
        "fourier_steps": Terms(build_interactions(drift_steps, low_frequency), _FOURIER_STEP_STD),
    }
    if not is_short:
        terms |= build_fine_season_terms()
    if holidays:
        holiday_steps = build_interactions(drift_steps, build_low_traffic_indicators())
        terms |= build_holiday_terms()
        terms["holiday_steps"] = Terms(holiday_steps, _HOLIDAY_STEP_STD)
    return terms


def _build_terms(
    day_rows: np.ndarray, last_row: int, *, other_fleets: list[int], holidays: bool
) -> dict[tuple[str, str], Terms]:
    """Return every regressor, keyed by its component of the model and its name."""
    intercept = np.ones((N_DAYS, 1), np.float32)
    level_steps = build_random_walk_steps(day_rows.min(), last_row, _LEVEL_KNOT_DAYS)
    year_steps = build_random_walk_steps(day_rows.min() + YEAR_DAYS, last_row, YEAR_DAYS)
    season = build_season_terms(day_rows, year_steps, holidays=holidays)
    fleet_calendar = np.hstack([season[n].values for n in ("fourier", "holidays") if n in season])

    terms = {
        ("level", "intercept"): Terms(intercept, _INTERCEPT_STD),
        ("level", "steps"): Terms(level_steps, _LEVEL_STEP_STD),
        **{("season", name): season_terms for name, season_terms in season.items()},
    }
    for fleet in other_fleets:
        terms |= {
            ("fleet_level", f"intercept_{fleet}"): Terms(intercept, _INTERCEPT_STD, fleet),
            ("fleet_level", f"steps_{fleet}"): Terms(level_steps, _FLEET_LEVEL_STEP_STD, fleet),
            ("fleet_season", f"{fleet}"): Terms(fleet_calendar, _FLEET_CALENDAR_STD, fleet),
        }
    return terms


def build_random_walk_steps(first_row: int, last_row: int, knot_days: int) -> np.ndarray:
    """Return [calendar row, step] ramps, one for each `knot_days` back from `last_row`.

    With independent coefficients, their sum is a piecewise linear random walk.
    """
    knots_back = (last_row - np.arange(N_DAYS, dtype=np.float32)) / np.float32(knot_days)
    step_count = max((last_row - first_row) // knot_days + 1, 0)
    return np.clip(knots_back[:, None] - np.arange(step_count, dtype=np.float32), 0, 1)


@functools.cache
def build_fourier_terms() -> np.ndarray:
    """Return [calendar row, term]: the yearly harmonics, then the first two on working days."""
    year_fraction = pl.col("day_of_year") / DAYS_PER_YEAR
    harmonics = [
        term
        for order in range(1, _HARMONIC_COUNT + 1)
        for term in encode_cyclic(str(order), order * year_fraction)
    ]
    centered_working_day = 1 - pl.col("day_off") - 5 / 7
    interactions = ((term * centered_working_day).name.suffix("_working") for term in harmonics[:4])
    return get_calendar().select(*harmonics, *interactions).to_numpy().astype(np.float32)


@functools.cache
def build_fine_season_terms() -> dict[str, Terms]:
    """Return the terms that need several years of history."""
    ten_day_basis = build_rbf_basis("day_of_year", range(0, 366, 10), 7)
    low_frequency = build_fourier_terms()[:, :_LOW_FREQUENCY_TERM_COUNT]
    return {
        "ten_days": Terms(build_interactions(ten_day_basis, build_day_off_indicators()), 0.012),
        "fourier_by_weekday": Terms(
            build_interactions(low_frequency, build_weekday_indicators()), 0.01
        ),
    }


@functools.cache
def build_holiday_terms() -> dict[str, Terms]:
    """Return the holiday terms. Those named "holidays" are also fitted for each fleet."""
    day_off = build_day_off_indicators()
    christmas_basis = build_rbf_basis("christmas_day", range(-24, 12, 2), 1.5)
    wide_christmas_basis = build_rbf_basis("christmas_day", range(-24, 12, 4), 3)
    july_fourth_basis = build_rbf_basis("day_of_year", range(179, 193, 2), 1.5)
    recesses = get_calendar_columns("winter_recess", "spring_recess")
    is_own_date = 1 - get_calendar_columns("observed_holiday")
    major_holiday_dates = build_holiday_indicators(*MAJOR_HOLIDAYS) * is_own_date
    main_terms = [
        build_holiday_indicators(*HOLIDAYS),
        get_calendar_columns("holiday_eve", "bridge_day", "assembly_week", "observed_holiday"),
        get_calendar_columns("days_since_holiday") == [1, 2],
        get_calendar_columns("days_until_holiday") == [2, 3],
        christmas_basis,
        christmas_basis * (1 - get_calendar_columns("day_off")),
    ]
    return {
        "holidays": Terms(np.hstack(main_terms), 0.06),
        "school_recesses": Terms(build_interactions(recesses, day_off), 0.03),
        "holiday_lags": Terms(build_lags(major_holiday_dates, [*range(-4, 0), *range(1, 6)]), 0.04),
        "christmas_by_weekday": Terms(
            build_interactions(wide_christmas_basis, build_weekday_indicators()), 0.02
        ),
        "christmas_days": Terms(get_calendar_columns("christmas_day") == np.arange(-8, 12), 0.02),
        "july_fourth_week": Terms(build_interactions(july_fourth_basis, day_off), 0.02),
    }


def build_low_traffic_indicators() -> np.ndarray:
    """Return [calendar row, 2]: a major holiday or Christmas week; a minor holiday on a workday."""
    is_christmas_week = np.isin(get_calendar_columns("christmas_day"), range(-1, 9))
    major = np.maximum(get_calendar_columns("major_holiday"), is_christmas_week)
    minor = get_calendar_columns("minor_holiday") * (1 - get_calendar_columns("day_off"))
    return np.hstack([major, minor])


def build_day_off_indicators() -> np.ndarray:
    """Return [calendar row, 2]: a day off; a working day."""
    return get_calendar_columns("day_off") == [1, 0]

"""The traffic index of the training window: a row per week, relative to the last day's level."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from taxi_eta.bundle.layout import CALENDAR, LEVELS, build_neutral_traffic_arrays
from taxi_eta.domain.areas import REGION_OF_AREA
from taxi_eta.domain.days import FIRST_DAY
from taxi_eta.model.traffic import TrafficIndex
from taxi_eta_train.baseline.decomposition import IndexedTrips
from taxi_eta_train.baseline.local_levels import QUARTER_DAYS
from taxi_eta_train.baseline.season import YEAR_DAYS
from taxi_eta_train.data.calendar import get_calendar
from taxi_eta_train.data.geography import Geography

WEEK_DAYS = 7  # days

_DISPERSION_PSEUDOCOUNT = 2_000


class LevelComponents(NamedTuple):
    """Log levels that add up to the traffic index."""

    city: np.ndarray  # [calendar row]; zero on the last training day
    regional: np.ndarray  # [quarters back, region]
    local: np.ndarray  # [years back, area, week segment]


def build_neutral_traffic(geography: Geography) -> TrafficIndex:
    """Return an index that changes no prediction."""
    days = get_calendar().select("day_off", "occasion").to_numpy(structured=True).astype(CALENDAR)
    return TrafficIndex(**build_neutral_traffic_arrays(geography.areas, days), corrections={})


def build_historical_traffic(
    components: LevelComponents,
    trips: IndexedTrips,
    residuals: np.ndarray,
    main_fleet: int,
    last_row: int,
    geography: Geography,
) -> TrafficIndex:
    """Return the index from the first of `trips` to the calendar row `last_row`.

    Each year's interval scale comes from the `residuals` of the main fleet's `trips`.
    """
    city, regional, local = components
    week_starts = np.arange(last_row + 1 - WEEK_DAYS, trips.day_row.min() - WEEK_DAYS, -WEEK_DAYS)[
        ::-1
    ]
    quarters_back = (last_row - week_starts) // QUARTER_DAYS
    years_back = (last_row - week_starts) // YEAR_DAYS
    levels = np.zeros(len(week_starts), LEVELS)
    levels["first_day"] = FIRST_DAY + week_starts
    levels["log_level"] = local[years_back] - local[0]
    levels["log_level"] += (regional[quarters_back] - regional[0])[:, REGION_OF_AREA, None]
    levels["log_level"] += city[week_starts + WEEK_DAYS // 2, None, None]

    is_main_fleet = trips.fleet == main_fleet
    trip_years_back = (last_row - trips.day_row[is_main_fleet]) // YEAR_DAYS
    dispersion = _estimate_yearly_dispersion(trip_years_back, residuals[is_main_fleet], len(local))
    levels["widening"] = dispersion[years_back] / dispersion[0]
    return replace(build_neutral_traffic(geography), levels=levels)


def _estimate_yearly_dispersion(
    years_back: np.ndarray, residuals: np.ndarray, year_count: int
) -> np.ndarray:
    """Return each year's mean absolute residual, shrunk toward that of all years."""
    deviations = np.abs(residuals)
    totals = np.bincount(years_back, deviations, year_count)
    counts = np.bincount(years_back, minlength=year_count)
    prior_total = _DISPERSION_PSEUDOCOUNT * deviations.mean()
    return (totals + prior_total) / (counts + _DISPERSION_PSEUDOCOUNT)

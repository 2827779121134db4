"""The calendar terms from which the day factors are forecast."""

import numpy as np

from taxi_eta.domain.days import N_DAYS
from taxi_eta_train.baseline.season import (
    YEAR_DAYS,
    build_random_walk_steps,
    build_season_terms,
    is_short_history,
)
from taxi_eta_train.data.regressors import build_interactions, build_rbf_basis

_DRIFT_KNOT_DAYS = 2 * YEAR_DAYS


def build_factor_regressors(
    day_rows: np.ndarray, day_features: np.ndarray, holidays: bool
) -> list[np.ndarray]:
    """Return blocks of [calendar row, term] for a history of the ascending `day_rows`.

    They are the season's terms, a yearly random walk of the level, and `day_features`.
    """
    first_row, last_row = day_rows[0], day_rows[-1]
    drift_steps = build_random_walk_steps(first_row + YEAR_DAYS, last_row, _DRIFT_KNOT_DAYS)
    season = build_season_terms(day_rows, drift_steps, holidays=holidays)
    del season["fourier_steps"]  # with one dense year, these would repeat its weather
    if is_short_history(day_rows):  # a trend would be forecast to recur every year
        del season["fourier"]
    blocks = [
        np.ones((N_DAYS, 1)),
        build_random_walk_steps(first_row, last_row, YEAR_DAYS),
        *(terms.values for terms in season.values()),
        day_features / day_features[day_rows].std(axis=0).clip(1e-3),
    ]
    if holidays:  # where the Christmas crowds go changes over the years
        christmas_weeks = build_rbf_basis("christmas_day", (-18, -10, -3, 4), 4)
        blocks.append(build_interactions(drift_steps, christmas_weeks))
    return blocks

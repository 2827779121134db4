"""The curve models' intervals, with a cross-fitted width for calendar events."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor, nn

from taxi_eta.bundle.layout import Column
from taxi_eta_train.ensemble.intervals import (
    QUANTILES,
    IntervalNetwork,
    Residuals,
    compute_conformity_scores,
    fit_intervals,
)

_PSEUDOCOUNT = 2_000  # trips; shrinks the events' scale toward 1


class EventScale(nn.Module):
    """Maps [row, column] features to [row, 1]: `scale` on a calendar event, and otherwise 1."""

    def __init__(self, event_column: int, scale: float) -> None:
        super().__init__()
        self.event_column, self.scale = event_column, scale

    def forward(self, features: Tensor) -> Tensor:
        is_event = features[:, self.event_column, None] > 0
        return 1 + (self.scale - 1) * is_event.float()


def fit_curve_intervals(
    columns: Sequence[Column],
    residuals: Residuals,
    is_latest_year: np.ndarray,
    knot_count: int,
    seed: int,
) -> IntervalNetwork:
    """Return an uncalibrated interval network. `is_latest_year` is a [trip] mask.

    Each holiday has few days, so the network overfits its width. A second network is therefore
    fitted without the latest year's events, and the scale that it needs on them is kept.
    """

    def fit_network(training: Residuals) -> IntervalNetwork:
        return fit_intervals(columns, training, seed, knot_count=knot_count, use_categories=True)

    network, names = fit_network(residuals), [column.name for column in columns]
    if "occasion_kind" not in names:
        return network
    event_column = names.index("occasion_kind")
    is_event = residuals.features[:, event_column] > 0
    events, ordinary = is_latest_year & is_event, is_latest_year & ~is_event
    if not (events.any() and ordinary.any()):
        return network
    out_of_fold_network = fit_network(residuals.take(~events))

    def compute_needed_scale(is_tested: np.ndarray) -> float:
        scores = compute_conformity_scores(out_of_fold_network, residuals.take(is_tested))
        return float(np.quantile(scores.max(axis=1), QUANTILES[1] - QUANTILES[0]))

    scale = compute_needed_scale(events) / compute_needed_scale(ordinary)
    shrinkage = events.sum() / (events.sum() + _PSEUDOCOUNT)
    network.event_effect = EventScale(event_column, float(scale**shrinkage))
    return network

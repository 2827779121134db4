"""Linear interpolation of a day's curve at a trip's minute, in torch.

Knots are evenly spaced. Scoring interpolates from the last knot to the next day's first, but a
training row has only its own day, so here the last knot holds until the day ends.
"""

import torch
from torch import Tensor

from taxi_eta.domain.days import MINUTES_PER_DAY


def interpolate_curves(curves: Tensor, rows: Tensor, minutes: Tensor) -> Tensor:
    """Return [trip] values of `curves`, [row, knot], at each trip's row and minute."""
    knot_count = curves.shape[1]
    position = _to_knot_position(minutes, knot_count)
    first_knots = rows * knot_count
    before = curves.reshape(-1).index_select(0, first_knots + position.long())
    after = curves.reshape(-1).index_select(0, first_knots + position.ceil().long())
    return before.lerp(after, position.frac())


def compute_knot_weights(minutes: Tensor, knot_count: int) -> Tensor:
    """Return the [trip, knot] weights with which `interpolate_curves` averages the knots."""
    knots = torch.arange(knot_count, device=minutes.device)
    return (1 - (_to_knot_position(minutes, knot_count)[:, None] - knots).abs()).relu()


def _to_knot_position(minutes: Tensor, knot_count: int) -> Tensor:
    return (minutes * (knot_count / MINUTES_PER_DAY)).clamp(max=knot_count - 1)

"""The network that the teachers and the student share: two points to a few numbers."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from taxi_eta.domain.areas import STREET_GRID_ANGLE
from taxi_eta.domain.points import MILES_PER_DEGREE, TIMES_SQUARE
from taxi_eta_train.coordinates.grid import GridWarp, MultiscaleGrid
from taxi_eta_train.runtime.train_loop import enable_mixed_precision, to_tensor

_POSITION_SCALE_MILES = (4.0, 7.0)  # across and along the avenues
_GPS_NOISE_MILES = 0.03
_SAME_SPOT_SCALE_MILES = 0.002
_BLOCK_MILES = 0.3
_GEOMETRY_FEATURE_COUNT = 13
_BARRIER_CHANNELS = 4  # of the embedding, which act as extra coordinates


class PointEncoder(nn.Module):
    """Maps [n, POINT_FIELDS] degrees to [feature, n] features and [n] log separations.

    The separation is the straight line through the map and a few channels of the embedding, so
    the network can move the two banks of a river apart.
    """

    def __init__(self, grid_width: int) -> None:
        super().__init__()
        self.feature_count = 3 * grid_width + _GEOMETRY_FEATURE_COUNT
        self.warp = GridWarp()
        self.grid: nn.Module = MultiscaleGrid(grid_width)
        sin, cos = math.sin(STREET_GRID_ANGLE), math.cos(STREET_GRID_ANGLE)
        rotation = np.diag(MILES_PER_DEGREE) @ [[-sin, cos], [cos, sin]]
        # Its rows give pickup across, dropoff across, pickup along and dropoff along.
        self.projection = nn.Buffer(to_tensor(np.kron(np.eye(2), rotation).T[[0, 2, 1, 3]]))
        self.origin = nn.Buffer(to_tensor(np.tile(TIMES_SQUARE, 2)[:, None]))
        self.position_scale = nn.Buffer(to_tensor(np.repeat(_POSITION_SCALE_MILES, 2)[:, None]))

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor]:
        miles = self.projection @ (points.T - self.origin)  # [4, n]
        ends = miles.reshape(2, -1)  # [across and along, n pickups then n dropoffs]
        pickup, dropoff = self.grid(self.warp(ends)).unflatten(1, (2, -1)).unbind(1)
        start, end = ends.unflatten(1, (2, -1)).unbind(1)
        step, difference = end - start, dropoff - pickup
        squared_miles = (step * step).sum(0, keepdim=True)
        blurred_miles = (squared_miles + _GPS_NOISE_MILES**2).sqrt()
        heading = step / blurred_miles
        barrier = difference[:_BARRIER_CHANNELS]
        squared_separation = squared_miles + (barrier * barrier).sum(0, keepdim=True)
        log_separation = 0.5 * (squared_separation + _GPS_NOISE_MILES**2).log()
        features = [
            pickup,
            dropoff,
            difference.abs(),
            3 * miles / (miles.abs() + self.position_scale),
            heading,
            heading.abs(),
            step / (step.abs() + _BLOCK_MILES),
            blurred_miles.log(),
            log_separation,
            2 * _SAME_SPOT_SCALE_MILES**2 / (squared_miles + _SAME_SPOT_SCALE_MILES**2),
        ]
        return torch.cat(features), log_separation[0]


class Perceptron(nn.Module):
    """Three hidden layers and a linear head: [n, input_count] -> [n, output_count]."""

    def __init__(self, input_count: int, width: int, output_count: int) -> None:
        super().__init__()
        layers = (
            (nn.Linear(size, width), nn.ReLU(inplace=True)) for size in (input_count, width, width)
        )
        self.backbone = nn.Sequential(*(module for layer in layers for module in layer))
        self.head = nn.Linear(width, output_count)
        self.head.weight.data *= 0.1

    def forward(self, features: Tensor) -> Tensor:
        with enable_mixed_precision() if self.training else torch.autocast("cpu", enabled=False):
            hidden = self.backbone(features)
        return self.head(hidden.float())

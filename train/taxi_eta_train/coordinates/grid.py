"""A learned embedding of every location: bilinear interpolation in a table of grid nodes."""

import math
from typing import Any

import numpy as np
import torch
from scipy.sparse import csc_array
from torch import Tensor, nn
from torch.nn import functional

# The grid follows Manhattan's avenues. Each band adds nodes per mile between two positions, in
# miles across and along the avenues from Times Square: the region, the city and Manhattan. A cell
# is 50 m by 90 m in Midtown, 145 m square in the rest of the city and a mile wide outside it.
_BANDS = (
    # (start, end, nodes per mile) across, then along
    ((-50.0, 50.0, 1.0), (-50.0, 50.0, 1.0)),
    ((-5.5, 16.5, 10.0), (-22.5, 12.5, 10.0)),
    ((-1.2, 2.0, 20.0), (-4.0, 5.0, 62 / 9)),
)
_CELL_COUNTS = (384, 512)  # the sum over the bands
# Training adds up grids whose cells are this many fine cells wide, so sparse areas stay smooth.
_STRIDES, _GAINS = (16, 4, 1), (1.0, 1.0, 0.3)
_INT8_MAX = 127


class GridWarp(nn.Module):
    """Maps [across and along, n] miles to positions in units of fine cells."""

    def __init__(self) -> None:
        super().__init__()
        start, end, density = torch.tensor(_BANDS).permute(2, 0, 1)[..., None]  # [band, axis, 1]
        self.start, self.density = nn.Buffer(start.clone()), nn.Buffer(density.clone())
        self.width = nn.Buffer(end - start - 1e-4)  # keeps the last position inside the last cell

    def forward(self, miles: Tensor) -> Tensor:
        within_bands = torch.minimum((miles - self.start).relu(), self.width)
        return (within_bands * self.density).sum(0)


class MultiscaleGrid(nn.Module):
    """Maps [2, n] warped positions to [width, n] embeddings, as a sum of grids of several sizes."""

    def __init__(self, width: int) -> None:
        super().__init__()
        shapes = [[count // stride + 1 for count in _CELL_COUNTS] for stride in _STRIDES]
        sizes = [math.prod(shape) for shape in shapes]
        self.nodes = nn.Parameter(torch.zeros(sum(sizes), width))
        nn.init.normal_(self.nodes.data[: sizes[0]], std=0.1)
        first_nodes = np.cumsum(sizes) - sizes
        self._levels = list(zip(_STRIDES, _GAINS, shapes, first_nodes.tolist(), strict=True))

    def forward(self, positions: Tensor) -> Tensor:
        indices, weights = [], []
        for stride, gain, (_, column_count), first_node in self._levels:
            corners, corner_weights = _find_corners(positions / stride, column_count)
            indices.append(first_node + corners)
            weights.append(gain * corner_weights)
        bags = torch.cat(indices).T.contiguous(), torch.cat(weights).T.contiguous()
        return _WeightedRowSum.apply(self.nodes, *bags).T


class QuantizedGrid(nn.Module):
    """A MultiscaleGrid merged into one int8 table, for export.

    Coarse nodes lie on fine ones, so only the rounding loses anything. ONNX Runtime gathers rows
    far faster than it runs GridSample.
    """

    def __init__(self, grid: nn.Module) -> None:
        super().__init__()
        device = next(grid.parameters()).device
        axes = (
            torch.arange(count + 1.0, device=device).clip(max=count - 1e-3)
            for count in _CELL_COUNTS
        )
        nodes = grid(torch.cartesian_prod(*axes).T).detach()
        self.scale = nn.Buffer(nodes.abs().amax(1, keepdim=True) / _INT8_MAX)
        self.nodes = nn.Buffer((nodes / self.scale).round().T.contiguous().to(torch.int8))

    def forward(self, positions: Tensor) -> Tensor:
        corners, weights = _find_corners(positions, _CELL_COUNTS[1] + 1)
        # With points on the last axis, ONNX Runtime vectorizes the products.
        values = functional.embedding(corners, self.nodes).transpose(1, 2).float()
        return (values * weights[:, None]).sum(0) * self.scale


def _find_corners(positions: Tensor, column_count: int) -> tuple[Tensor, Tensor]:
    """Return the [4, n] node indices and bilinear weights around [2, n] `positions`."""
    cells = positions.floor()
    (row, column), (down, right) = cells.split(1), (positions - cells).split(1)
    steps = positions.new_tensor([[0], [1], [column_count], [column_count + 1]])
    up, left = 1 - down, 1 - right
    weights = torch.cat([up * left, up * right, down * left, down * right])
    return (row * column_count + column + steps).int(), weights


class _WeightedRowSum(torch.autograd.Function):
    """`embedding_bag`, with SciPy's sparse product as its gradient, which is five times as fast."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
        ctx.save_for_backward(indices, weights)
        ctx.row_count = len(table)
        return functional.embedding_bag(
            indices, table.detach(), per_sample_weights=weights, mode="sum"
        )

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        indices, weights = (saved.cpu().numpy() for saved in ctx.saved_tensors)
        bag_starts = np.arange(0, indices.size + 1, indices.shape[1], dtype=np.int32)
        bags = csc_array(
            (weights.ravel(), indices.ravel(), bag_starts), (ctx.row_count, len(indices))
        )
        table_gradient = bags @ gradient.contiguous().cpu().numpy()
        return torch.from_numpy(table_gradient).to(gradient.device), None, None

"""Limits how far the networks may move a curve from the baseline, as nodes of the scoring graph.

On a pair with few trips the networks extrapolate, and can put a spike into an hour that has no
data. Both limits therefore grow with the pair's log trip count.
"""

from collections.abc import Sequence

import numpy as np
from onnx import numpy_helper

from taxi_eta.bundle.layout import Column
from taxi_eta_train.curves.tables import build_baseline_matrix
from taxi_eta_train.members.graphs import GraphBuilder

# In log seconds.
_UNSEEN_PAIR_LIMIT = 0.15
_LIMIT_PER_LOG_TRIP = 0.05
_SPIKE_LIMIT_PER_LOG_TRIP = 0.012  # of a knot's difference from the smoothed correction


def add_curve_limits(
    graph: GraphBuilder,
    features: str,
    curves: str,
    columns: Sequence[Column],
    knot_count: int,
    curve_count: int,
) -> str:
    """Append the limits to `graph`, and return the name of the limited `curves`.

    `features` is [row, column], and `curves` is [row, curve_count * knot_count] in log seconds.
    """

    def add_constant(values: np.ndarray | float) -> str:
        return graph.add("Constant", value=numpy_helper.from_array(np.asarray(values, np.float32)))

    def add_clip(values: str, limit: str) -> str:
        return graph.add("Max", graph.add("Min", values, limit), graph.add("Neg", limit))

    smoothing = sum(w * np.eye(knot_count, k=k) for k, w in ((-1, 1), (0, 2), (1, 1)))
    smoothing = np.kron(np.eye(curve_count), smoothing / np.sum(smoothing, axis=0))
    baseline_matrix = np.tile(build_baseline_matrix(columns, knot_count), curve_count)
    count_column = [column.name for column in columns].index("log_trips")
    log_trips = graph.add(
        "Gather", features, graph.add("Constant", value_ints=[count_column]), axis=1
    )

    baseline = graph.add("MatMul", features, add_constant(baseline_matrix))
    correction = graph.add("Sub", curves, baseline)
    smoothed = graph.add("MatMul", correction, add_constant(smoothing))
    spike_limit = graph.add("Mul", log_trips, add_constant(_SPIKE_LIMIT_PER_LOG_TRIP))
    spikes = add_clip(graph.add("Sub", correction, smoothed), spike_limit)
    limit = graph.add("Mul", log_trips, add_constant(_LIMIT_PER_LOG_TRIP))
    limit = graph.add("Add", limit, add_constant(_UNSEEN_PAIR_LIMIT))
    return graph.add("Add", baseline, add_clip(graph.add("Add", smoothed, spikes), limit))

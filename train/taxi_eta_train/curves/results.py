"""The curve stages' results, in a module of their own so that loading them imports no learner."""

from typing import NamedTuple

import numpy as np


class TreeTrainingSet(NamedTuple):
    features: np.ndarray  # [trip, column], zero in the columns that could identify a date
    log_residual: np.ndarray  # [trip]: what the networks and the day's own factors leave
    weight: np.ndarray  # [trip]


class ValidationTrips(NamedTuple):
    """The main fleet's trips on the held-out days."""

    features: np.ndarray  # [trip, column]
    seconds: np.ndarray  # [trip], as observed
    day: np.ndarray  # [trip]
    predictions: dict[str, np.ndarray]  # [trip] seconds after each network


class FittedCurveNetworks(NamedTuple):
    """The graphs are ONNX, and take float32 features."""

    last_curve: bytes  # the last network's log curve
    every_curve: bytes  # every network's log curve, concatenated
    intervals: bytes
    day_factors: np.ndarray  # [calendar row, factor]
    learning_curve: list[float]  # validation MAE by epoch, without day factors
    coverage: float
    validation: ValidationTrips
    tree_training_set: TreeTrainingSet


class FittedCurveTrees(NamedTuple):
    graph: bytes  # ONNX: one number to add to a whole log curve
    text: str  # LightGBM's model file

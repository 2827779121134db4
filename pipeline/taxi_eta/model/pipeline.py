"""The zone models: from the features of a zone pair and a time slot to the curves of that slot."""

import functools

import numpy as np

from taxi_eta.bundle.format import Bundle
from taxi_eta.bundle.layout import LOOKUP_ARRAYS, Column, Step, Timeline, get_table_names
from taxi_eta.domain.requests import MAX_SECONDS, MIN_SECONDS
from taxi_eta.model.features import Featurizer
from taxi_eta.model.graphs import OnnxGraph


class GraphPipeline:
    """Runs a bundle's ONNX graphs in dependency order.

    A curve has one value per knot of a slot. The curves of `prediction` and of the ensemble
    members are in seconds; those of `p10` and `p90` are ratios to the prediction.
    """

    def __init__(self, bundle: Bundle) -> None:
        columns = [Column.from_manifest(entry) for entry in bundle.manifest["columns"]]
        arrays = {
            name: bundle.load_array(name) for name in (*LOOKUP_ARRAYS, *get_table_names(columns))
        }
        self.featurizer = Featurizer(arrays, columns)
        self.timeline = Timeline.from_manifest(bundle.manifest["timeline"])
        self._steps = [Step.from_manifest(entry) for entry in bundle.manifest["steps"]]
        self._get_plan = functools.cache(self._build_plan)
        self._load_graph = functools.cache(lambda name: OnnxGraph(bundle.read(name)))
        self._get_plan(("prediction",))  # reports a corrupt graph now, not at the first request

    def __call__(self, features: np.ndarray, names: tuple[str, ...]) -> list[np.ndarray]:
        """Return a [row, knot] curve for each of `names`, given [row, feature] `features`."""
        curves: dict[str, np.ndarray] = {}
        knot_count = self.timeline.n_knots
        for step, graph in self._get_plan(names):
            upstream = [clip_duration(curves[name]) for name in step.inputs]
            output = graph(np.concatenate([features, *upstream], axis=1) if upstream else features)
            for index, name in enumerate(step.outputs):
                curves[name] = output[:, index * knot_count : (index + 1) * knot_count]
        return [curves[name] for name in names]

    def _build_plan(self, names: tuple[str, ...]) -> list[tuple[Step, OnnxGraph]]:
        """Return the steps that the curves in `names` depend on, in execution order."""
        required, plan = set(names), []
        for step in reversed(self._steps):
            if required.intersection(step.outputs):
                required.update(step.inputs)
                plan.append((step, self._load_graph(step.graph)))
        return plan[::-1]


def clip_duration(seconds: np.ndarray) -> np.ndarray:
    """Clip `seconds` to [MIN_SECONDS, MAX_SECONDS]. On one row this is faster than np.clip."""
    return np.minimum(np.maximum(seconds, MIN_SECONDS), MAX_SECONDS)

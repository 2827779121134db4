"""Exports boosted trees to ONNX, so that scoring needs no tree library."""

from typing import Any

import numpy as np
from onnx import numpy_helper

from taxi_eta.model.graphs import INPUT_NAME
from taxi_eta_train.members.graphs import GraphBuilder, verify_onnx_parity
from taxi_eta_train.members.trees.boosters import BoosterEnsemble, Node, Split, WeightedBooster

_BRANCH_LEQ, _BRANCH_MEMBER = 0, 6  # node modes of the TreeEnsemble operator
_TENSOR_ATTRIBUTE_TYPES = {
    "nodes_modes": np.uint8,
    "nodes_splits": np.float32,
    "leaf_weights": np.float32,
    "membership_values": np.float32,
}


def export_trees_to_onnx(ensemble: BoosterEnsemble, features: np.ndarray) -> bytes:
    """Return an ONNX model of `ensemble.predict`, checked against it on `features`."""
    graph = GraphBuilder()

    def add_column(index: int) -> str:
        return graph.add("Gather", INPUT_NAME, graph.add("Constant", value_ints=[index]), axis=1)

    terms = []
    for part in ensemble.parts:
        term = graph.add("TreeEnsemble", INPUT_NAME, domain="ai.onnx.ml", **_build_attributes(part))
        terms.append(term if part.gate is None else graph.add("Mul", term, add_column(part.gate)))
    if ensemble.baseline_column is not None:
        terms = [graph.add("Exp", graph.add("Sum", *terms, add_column(ensemble.baseline_column)))]
    output = graph.add("Sum", *terms) if len(terms) > 1 else terms[0]
    model = graph.finish(features, output, n_outputs=1)
    return verify_onnx_parity(model, ensemble.predict, features)


def _build_attributes(part: WeightedBooster) -> dict[str, Any]:
    """Return the attributes of a TreeEnsemble operator: parallel lists of splits and of leaves."""
    splits: list[dict[str, Any]] = []
    leaves: list[float] = []
    categories: list[float] = []  # of every categorical split, each list ending in NaN

    def add_node(node: Node) -> tuple[int, int]:
        """Return the node's index, and 1 if it is an index into `leaves` and not `splits`."""
        if not isinstance(node, Split):
            leaves.append(node * part.share)
            return len(leaves) - 1, 1
        index, split = len(splits), {"featureids": node.feature, "splits": 0.0}
        splits.append(split)
        if isinstance(node.threshold, list):
            split["modes"] = _BRANCH_MEMBER
            categories.extend([*node.threshold, np.nan])
        else:
            split |= {"modes": _BRANCH_LEQ, "splits": _round_down_to_float32(node.threshold)}
        split["truenodeids"], split["trueleafs"] = add_node(node.left)
        split["falsenodeids"], split["falseleafs"] = add_node(node.right)
        return index, 0

    roots = []
    for tree in part.booster.get_trees():
        # The operator does not support a tree that is a single leaf.
        root_index, _ = add_node(tree if isinstance(tree, Split) else Split(0, 0.0, tree, tree))
        roots.append(root_index)
    attributes: dict[str, Any] = {
        f"nodes_{key}": [split[key] for split in splits] for key in splits[0]
    }
    attributes["leaf_weights"] = leaves
    if categories:
        attributes["membership_values"] = categories
    for name, dtype in _TENSOR_ATTRIBUTE_TYPES.items():
        if name in attributes:
            attributes[name] = numpy_helper.from_array(np.array(attributes[name], dtype))
    return attributes | {"tree_roots": roots, "n_targets": 1, "leaf_targetids": [0] * len(leaves)}


def _round_down_to_float32(threshold: float) -> float:
    """LightGBM's thresholds are float64. Rounding one up could send a row to the wrong child."""
    rounded = np.float32(np.clip(threshold, -1e38, 1e38))
    return float(rounded if float(rounded) <= threshold else np.nextafter(rounded, -np.inf))

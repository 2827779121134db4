"""Builds ONNX graphs node by node, and checks an exported graph against its source model."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, compose, helper

from taxi_eta.model.graphs import INPUT_NAME, OnnxGraph
from taxi_eta.system.errors import TaxiEtaError

OPSET = 21

_OPSETS = {"": OPSET, "ai.onnx.ml": 5}
_IR_VERSION = 10
_PARITY_ROW_COUNT = 2_000
_PARITY_TOLERANCE = 2e-5  # relative to the largest output


class GraphBuilder:
    """Collects nodes and weights. Values are referred to by name."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._weights: list[TensorProto] = []

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        """Append a node, and return the name of its output."""
        self._nodes.append(
            helper.make_node(operator, inputs, [f"t{len(self._nodes)}"], **attributes)
        )
        return self._nodes[-1].output[0]

    def inline_model(self, model: bytes, argument: str) -> str:
        """Append a serialized model of one input and one output, and return the output's name."""
        prefix = f"g{len(self._nodes)}."
        graph = compose.add_prefix(onnx.load_from_string(model), prefix).graph
        self._nodes += [
            helper.make_node("Identity", [argument], [prefix + INPUT_NAME]),
            *graph.node,
        ]
        self._weights += graph.initializer
        return graph.output[0].name

    def finish(self, features: np.ndarray, output: str, *, n_outputs: int) -> onnx.ModelProto:
        """Return the model, whose input has the dtype and the column count of `features`."""
        element_type = helper.np_dtype_to_tensor_dtype(features.dtype)
        graph = helper.make_graph(
            self._nodes,
            "taxi-eta",
            [helper.make_tensor_value_info(INPUT_NAME, element_type, ["n", features.shape[1]])],
            [helper.make_tensor_value_info(output, TensorProto.FLOAT, ["n", n_outputs])],
            self._weights,
        )
        opsets = [helper.make_opsetid(*opset) for opset in _OPSETS.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)


def verify_onnx_parity(
    graph: onnx.ModelProto, source: Callable[[np.ndarray], np.ndarray], features: np.ndarray
) -> bytes:
    """Return `graph` serialized, or raise if its output differs from that of `source`.

    The inputs are rows of `features`, and the same rows with each column shuffled.
    """
    random = np.random.default_rng(0)
    real = features[random.integers(len(features), size=_PARITY_ROW_COUNT)]
    rows = np.concatenate([real, random.permuted(real, axis=0)])
    content = graph.SerializeToString()  # one file, weights included
    actual, expected = OnnxGraph(content)(rows), source(rows).reshape(len(rows), -1)
    if not np.allclose(actual, expected, rtol=0, atol=_PARITY_TOLERANCE * np.abs(expected).max()):
        max_difference = np.abs(actual - expected).max()
        raise TaxiEtaError(f"an ONNX graph differs from its model by up to {max_difference:.3g}")
    return content

"""Exports a network to ONNX, so that scoring does not need torch."""

import functools
import logging
import warnings

import numpy as np
import torch
from torch import nn

from taxi_eta.model.graphs import INPUT_NAME
from taxi_eta_train.members.graphs import OPSET, verify_onnx_parity
from taxi_eta_train.runtime.train_loop import predict_in_batches


def export_network_to_onnx(model: nn.Module, features: np.ndarray) -> bytes:
    """Return `model` serialized, after a parity check on `features`, [row, column]."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists absent optional packages
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            model.cpu().eval(),
            (torch.tensor(features[np.arange(7) % len(features)]),),
            input_names=[INPUT_NAME],
            dynamic_shapes=({0: "n"},),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    graph = program.model_proto
    # The exporter's metadata holds stack traces, with the paths of the machine that trained.
    body = graph.graph
    for part in (body, *body.node, *body.input, *body.output, *body.value_info, *body.initializer):
        part.ClearField("metadata_props")
    return verify_onnx_parity(graph, functools.partial(predict_in_batches, model), features)

"""The blend stage's result, in a module of its own so that loading it does not import torch."""

from typing import Any, NamedTuple


class FittedBlend(NamedTuple):
    blend: bytes  # ONNX: the features and the members' seconds to seconds
    intervals: bytes  # ONNX: the features to the ratios of p10 and p90
    validation: dict[str, Any]  # for the manifest

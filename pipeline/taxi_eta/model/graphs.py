"""ONNX graphs with one matrix as input and one as output."""

import numpy as np
import onnxruntime as ort

INPUT_NAME = "features"

_CHUNK_ROWS = 512  # a chunk's activations fit in the CPU cache


class OnnxGraph:
    """An inference session that runs on the calling thread.

    One batch per core is faster than one batch split over all cores, and a session without its
    own thread pool survives a fork.
    """

    def __init__(self, model: bytes) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.enable_mem_pattern = False  # it would cache a memory plan for every batch size
        self._session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        self._output_names = [output.name for output in self._session.get_outputs()]

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Return the [row, output] matrix for [row, feature] `features`."""
        if len(features) > _CHUNK_ROWS:
            starts = range(0, len(features), _CHUNK_ROWS)
            return np.concatenate([self(features[start : start + _CHUNK_ROWS]) for start in starts])
        return self._session.run(self._output_names, {INPUT_NAME: features})[0]

"""A bounded cache of the models' curves, shared by the blocks of one scoring run.

Real requests are sorted by time, so consecutive blocks need many of the same curves.
"""

import threading
from collections.abc import Callable

import numpy as np

CAPACITY = 2**17  # curves: the pair-days of about two weeks of yellow trips

_BUCKET_MASK = 4 * CAPACITY - 1
_EMPTY_KEY = np.iinfo(np.int64).min


class CurveCache:
    """A thread-safe FIFO cache, for one predictor and one tuple of output columns."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._curves: np.ndarray | None = None  # a ring buffer of shape [column, CAPACITY, knot]
        self._next_index = 0
        self._keys = np.empty(0, np.int64)  # [CAPACITY], once a curve is stored
        self._index_of_bucket = np.empty(0, np.int32)  # a hash table without probing

    def get_or_compute(
        self, keys: np.ndarray, compute_curves: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Return `compute_curves(keys)`, of shape [column, key, knot], computing only the misses.

        `keys` has at most CAPACITY entries.
        """
        with self._lock:
            curves, misses = None, np.arange(len(keys))
            if self._curves is not None:
                indices = self._index_of_bucket[keys & _BUCKET_MASK]
                curves = self._curves.take(indices, axis=1)
                misses = np.flatnonzero(self._keys[indices] != keys)
        computed = compute_curves(keys[misses])
        with self._lock:
            self._store(keys[misses], computed)
        if curves is None:
            return computed
        curves[:, misses] = computed
        return curves

    def _store(self, keys: np.ndarray, curves: np.ndarray) -> None:
        if self._curves is None:
            column_count, _, knot_count = curves.shape
            self._curves = np.empty((column_count, CAPACITY, knot_count), curves.dtype)
            self._keys = np.full(CAPACITY, _EMPTY_KEY)
            self._index_of_bucket = np.zeros(_BUCKET_MASK + 1, np.int32)
        indices = (self._next_index + np.arange(len(keys))) % CAPACITY
        self._keys[indices], self._curves[:, indices] = keys, curves
        self._index_of_bucket[keys & _BUCKET_MASK] = indices
        self._next_index += len(keys)

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from taxi_eta.model.curve_cache import CAPACITY, CurveCache


def compute_curves(keys):
    return np.stack([keys, -keys])[:, :, None] + np.arange(3.0)


def test_cached_keys_are_not_computed_again():
    cache, computed_keys = CurveCache(), []

    def record_and_compute(keys):
        computed_keys.append(keys.tolist())
        return compute_curves(keys)

    for keys in map(np.array, ([5, 0, 7], [7, 9, 0], [9, 5])):
        curves = cache.get_or_compute(keys, record_and_compute)
        np.testing.assert_array_equal(curves, compute_curves(keys))
    assert computed_keys == [[5, 0, 7], [9], []]


def test_curves_stay_correct_under_eviction_collisions_and_threads():
    cache = CurveCache()
    random = np.random.default_rng(0)
    colliding_keys = np.add.outer(np.arange(3) * 4 * CAPACITY, np.arange(CAPACITY)).ravel()
    key_sets = random.choice(colliding_keys, (8, CAPACITY // 2))
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda keys: cache.get_or_compute(keys, compute_curves), key_sets)
        for keys, curves in zip(key_sets, results, strict=True):
            np.testing.assert_array_equal(curves, compute_curves(keys))

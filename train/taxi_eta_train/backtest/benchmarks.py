"""Benchmark models. Each trains on a window, and returns [trip] seconds for `test_trips`."""

import numpy as np
import polars as pl

from taxi_eta.domain.zones import N_ZONES
from taxi_eta_train.baseline.medians import build_median_table
from taxi_eta_train.data.dataset import DAY, PAIR
from taxi_eta_train.data.sampling import TrainingWindow

_STARTER_ROWS = 3_000_000


def predict_pair_median(window: TrainingWindow, test_trips: pl.DataFrame) -> np.ndarray:
    """The median of the pair's trips in the last training year."""
    return build_median_table(window.dataset)[1:, 1:].ravel()[test_trips["pair"].to_numpy()]


def predict_starter(window: TrainingWindow, test_trips: pl.DataFrame) -> np.ndarray:
    """The challenge's starter: XGBoost, 400 trees of depth 8, six integer features."""
    import xgboost as xgb

    def build_features(trips: pl.DataFrame) -> np.ndarray:
        date = DAY.cast(pl.Date).dt
        return trips.select(
            "passengers",
            pickup=PAIR // N_ZONES,
            dropoff=PAIR % N_ZONES,
            hour=pl.col("minute") // 60,
            weekday=date.weekday(),
            month=date.month(),
        ).to_numpy()

    trips = window.sample(_STARTER_ROWS, seed=0)
    data = xgb.DMatrix(build_features(trips), trips["seconds"].to_numpy())
    return xgb.train({"max_depth": 8, "eta": 0.08}, data, 400).inplace_predict(
        build_features(test_trips)
    )


BENCHMARK_MODELS = {"starter": predict_starter, "pair-median": predict_pair_median}

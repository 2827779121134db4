"""Replicas of other challenge entries, fitted to synthetic durations: only their speed matters.

As a script, `peers.py IN OUT` calls the look-up table once per row through pandas.
"""

import datetime as dt
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

Predict = Callable[[dict[str, Any]], float]


def build_lookup_table() -> Predict:
    """A pair's duration, times a factor for the hour of the week."""
    pairs = {(a, b): 300.0 + a + b for a in range(1, 266) for b in range(1, 266)}
    hours = {(day, hour): 1 + hour / 50 for day in range(7) for hour in range(24)}

    def predict(request: dict[str, Any]) -> float:
        time = dt.datetime.fromisoformat(request["requested_at"])
        pair = int(request["pickup_zone"]), int(request["dropoff_zone"])
        return pairs[pair] * hours[time.weekday(), time.hour]

    return predict


def build_starter() -> Predict:
    """XGBoost, 400 trees of depth 8, on six integer features."""
    import xgboost as xgb

    random = np.random.default_rng(0)
    rows = random.integers(0, [266, 266, 24, 7, 13, 7], (20_000, 6))
    model = xgb.XGBRegressor(n_estimators=400, max_depth=8).fit(rows, random.random(len(rows)))

    def predict(request: dict[str, Any]) -> float:
        time = dt.datetime.fromisoformat(request["requested_at"])
        zones = request["pickup_zone"], request["dropoff_zone"]
        row = [*zones, time.hour, time.weekday(), time.month, request["passenger_count"]]
        return float(model.predict(np.array([row], np.int32))[0])

    return predict


if __name__ == "__main__":
    source, destination = sys.argv[1:]
    predict_request = build_lookup_table()
    predictions = [
        predict_request(request) for request in pd.read_parquet(source).to_dict("records")
    ]
    pd.DataFrame({"prediction": predictions}).to_csv(destination, index_label="row_idx")

"""The shipped bundle's pinned outputs. Run as a script (`make pins`), this regenerates them."""

import json
from pathlib import Path

import numpy as np

from taxi_eta import Scorer
from taxi_eta.domain.requests import RequestBatch, to_pair_index

PINS = Path(__file__).with_name("pinned_outputs.json")

_REQUEST_COUNT = 300
_TIMES = (
    "2016-07-04T23:30",
    "2024-12-25T03:30",
    "2025-01-01T01:00",
    "2024-11-28T09:00",
    "2150-06-01",
)


def make_varied_requests():
    """Busy and rare pairs, every fleet, holidays and ordinary minutes, past and future."""
    index = np.arange(_REQUEST_COUNT)
    busy = np.array([132, 230, 161, 236, 79, 138, 48])
    pickup, dropoff = (
        np.where(index % 2, busy[index * step % 11 % 7], index * step % 265 + 1)
        for step in (37, 101)
    )
    special = np.array(_TIMES, "M8[m]").astype(int)[index % len(_TIMES)] + index
    ordinary = np.datetime64("2022-06-01", "m").astype(int) + index * 7_919
    time = np.where(index % 3, ordinary, special)
    return RequestBatch(to_pair_index(pickup, dropoff), time, index // 5 % 3, index % 7)


def compute_outputs(scorer):
    """Return features and predictions separately, so that a failure shows which changed."""
    requests, predictor = make_varied_requests(), scorer.predictor
    slot, _, _ = predictor.pipeline.timeline.locate_knot(requests.time)
    features = predictor.pipeline.featurizer(requests.pair, slot, requests.fleet).astype(float)
    checksums = features @ np.sqrt(1 + np.arange(features.shape[1]))  # any column's change shows
    seconds = predictor.predict_batch(requests, ("prediction", "p10", "p90", *predictor.members))
    return {"features": checksums.round(3).tolist(), "seconds": seconds.T.tolist()}


if __name__ == "__main__":
    shipped = Scorer()
    PINS.write_text(json.dumps({"bundle": shipped.bundle.id, **compute_outputs(shipped)}) + "\n")

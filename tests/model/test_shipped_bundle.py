"""The guarantees that the model card gives for the shipped bundle."""

import json

import numpy as np
import pytest

from model import pins
from taxi_eta.domain.fleets import FLEETS
from taxi_eta.domain.requests import RequestBatch, to_pair_index
from taxi_eta.domain.zones import N_PAIRS, N_ZONES

N_MAPPED = 263


def parse_minute(text):
    return np.datetime64(text, "m").astype(int)


def predict_grid(scorer, pairs, times, fleet=0):
    """Return [pair, time] seconds."""
    pair, time = (a.ravel() for a in np.meshgrid(pairs, times, indexing="ij"))
    requests = RequestBatch(pair, time, np.full_like(pair, fleet), np.ones_like(pair))
    return scorer.predictor.predict_batch(requests, ("prediction",), 2)[0].reshape(
        len(pairs), len(times)
    )


def test_manifest_meets_challenge_rules_and_size_limit(scorer):
    manifest = scorer.bundle.manifest
    assert manifest["training"]["last_day"] == "2023-12-17"
    assert "updates" not in manifest
    assert manifest["members"] == ["embedding", "transformer", "lightgbm"]
    assert scorer.bundle.megabytes < 20
    assert not any(b"site-packages" in scorer.bundle.read(name) for name in manifest["files"])


@pytest.mark.parametrize("stage", ["features", "seconds"])
def test_outputs_match_pinned_values(scorer, stage):
    pinned = json.loads(pins.PINS.read_text())
    assert pinned["bundle"] == scorer.bundle.id, "the bundle has changed: run `make pins`"
    np.testing.assert_allclose(
        pins.compute_outputs(scorer)[stage], pinned[stage], rtol=2e-5, atol=0.011
    )


def test_single_predictions_equal_batch_predictions(scorer):
    requests, columns = pins.make_varied_requests(), ("prediction", "p10", "p90", "embedding")
    rows = (RequestBatch(*map(int, row)) for row in zip(*requests[:4], strict=True))
    single = [scorer.predictor.predict_one(row, columns) for row in rows]
    np.testing.assert_allclose(
        single, scorer.predictor.predict_batch(requests, columns).T, atol=0.011, rtol=0
    )


@pytest.mark.parametrize("first", ["2024-12-16", "2025-06-23", "2019-11-11"])
def test_later_departure_never_arrives_earlier_on_busy_pairs(scorer, first):
    """Predictions are almost linear between knots, so the minutes around each knot suffice."""
    busiest = np.argsort(scorer.pairs["trips"][1:, 1:].ravel())[-2_000:]
    times = parse_minute(first) + (60 * np.arange(21 * 24)[:, None] + [-1, 0, 1]).ravel()
    predictions = predict_grid(scorer, busiest, times).reshape(len(busiest), -1, 3)
    assert np.diff(predictions).min() > -60


@pytest.mark.parametrize("fleet", range(len(FLEETS)))
def test_prediction_changes_under_two_percent_per_minute(scorer, fleet):
    times = parse_minute("2024-12-31T12:00") + (60 * np.arange(24)[:, None] + [-1, 0, 1]).ravel()
    predictions = predict_grid(scorer, np.arange(N_PAIRS), times, fleet).reshape(N_PAIRS, -1, 3)
    assert np.abs(np.diff(np.log(predictions))).max() < 0.02


@pytest.mark.parametrize("fleet", range(len(FLEETS)))
@pytest.mark.parametrize("time", ["2024-03-13T03:00", "2024-12-25T02:00", "2027-01-10T01:00"])
def test_night_predictions_meet_symmetry_and_triangle_limits(scorer, fleet, time):
    predictions = predict_grid(scorer, np.arange(N_PAIRS), [parse_minute(time)], fleet).reshape(
        N_ZONES, N_ZONES
    )
    direct = predictions[:N_MAPPED, :N_MAPPED]
    two_leg = np.array([(leaving[:, None] + direct).min(axis=0) for leaving in direct])
    assert (direct / direct.T).max() < 1.75
    assert (direct / two_leg).max() < 1.4


def test_midtown_is_slow_after_midnight_on_new_years_day(scorer):
    midtown = to_pair_index(*np.meshgrid([48, 161, 234, 79], [68, 162, 249, 236])).ravel()
    new_year, holiday, weeknight = predict_grid(
        scorer,
        midtown,
        [parse_minute(f"{day}T01:00") for day in ("2025-01-01", "2024-12-26", "2025-01-15")],
    ).mean(axis=0)
    assert new_year > 1.2 * max(holiday, weeknight)

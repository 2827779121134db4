"""Every query passes its coordinates to the predictor, at the right endpoint."""

import numpy as np
import pytest

from taxi_eta import (
    Route,
    explain,
    latest_departure,
    stops_matrix,
    travel_legs,
    travel_map,
    travel_matrix,
    travel_week,
)

TIME = "2027-01-08 18:00"
POINT = 40.75, -73.98


@pytest.fixture
def point_scorer(make_scorer, monkeypatch):
    """A scorer that predicts 20 minutes, times 1.5 from POINT and times 2 to it."""
    scorer = make_scorer()
    predict_zones = scorer.predictor.predict_batch

    def predict_batch(requests, columns, threads=1, cache=None):
        seconds = predict_zones(requests._replace(points=None), columns)
        if requests.points is None:
            return seconds
        is_from, is_to = (requests.points.T.reshape(-1, 2, 2) == POINT).all(axis=2).T
        return seconds * 1.5**is_from * 2**is_to

    def predict_one(request, columns):
        batch = request._make(f if f is None else np.array(f)[..., None] for f in request)
        return predict_batch(batch, columns).ravel().tolist()

    monkeypatch.setattr(scorer.predictor, "predict_batch", predict_batch)
    monkeypatch.setattr(scorer.predictor, "predict_one", predict_one)
    return scorer


@pytest.mark.parametrize(("endpoints", "seconds"), [((POINT, 1), 1800), ((1, POINT), 2400)])
def test_route_queries_use_coordinates(point_scorer, endpoints, seconds):
    route = Route(*endpoints, scorer=point_scorer)
    parts = explain(route, TIME).parts
    assert (parts["typical"], parts["traffic"], parts["points"]) == (1200, 0, seconds - 1200)
    assert latest_departure(route, TIME, 50).seconds == seconds
    assert travel_week(route, TIME).best.seconds == seconds
    assert travel_legs(endpoints, TIME, scorer=point_scorer)[0].seconds == seconds


def test_matrices_use_coordinates(point_scorer):
    locations = [POINT, 170]  # POINT lies in zone 170
    matrix = travel_matrix(TIME, locations, locations, scorer=point_scorer)
    assert matrix["prediction"].to_list() == [3600, 1800, 2400, 1200]
    stops = stops_matrix(locations, TIME, scorer=point_scorer)
    assert stops["prediction"].to_list() == [0, 1800, 2400, 0]


@pytest.mark.parametrize(("direction", "minutes"), [("from", 30), ("to", 40)])
def test_map_direction_selects_the_endpoint(point_scorer, direction, minutes):
    zones = travel_map(POINT, TIME, direction=direction, scorer=point_scorer).zones
    assert {zone["minutes"] for zone in zones} == {minutes, None}

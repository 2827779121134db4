"""Bundles of formats 1 and 2 reproduce the predictions of the release that wrote them."""

import sys

import numpy as np
import polars as pl
import pytest

from helpers import (
    SCORE_COMMAND,
    TAXI_ETA_COMMAND,
    TRAIN_COMMAND,
    extract_release,
    make_random_requests,
    make_tlc_trips,
    run_successfully,
    write_parquet,
)
from taxi_eta import Scorer
from taxi_eta.bundle.format import read_manifest
from taxi_eta.bundle.migration import read_bundle
from taxi_eta.bundle.publishing import publish_bundle
from taxi_eta.domain.requests import POINT_FIELDS

FORMAT_1, FORMAT_2 = "c6d426b", "3a43563"
SHORT_TRAINING = ["data.folds=3", "embedding.epochs=1", "transformer.epochs=1", "lightgbm.rounds=5"]


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """The directory of the format 1 release's code and bundle, and its environment."""
    directory = tmp_path_factory.mktemp("release")
    return directory, extract_release(FORMAT_1, directory)


@pytest.fixture(scope="module", params=["default", "reference"])
def old_bundle(request, release):
    directory, environment = release
    if request.param == "default":
        return directory / "artifacts"
    trips = write_parquet(make_tlc_trips(1_000), directory / "trips.parquet")
    options = "--recipe=reference", "--out=reference", *(f"--set={line}" for line in SHORT_TRAINING)
    run_successfully(TRAIN_COMMAND, trips, *options, cwd=directory, env=environment)
    return directory / "reference"


def test_format_1_migration_preserves_predictions(release, old_bundle, tmp_path):
    directory, environment = release
    source = write_parquet(make_random_requests(3_000), tmp_path / "in.parquet")
    options = source, "-", "--intervals", "--artifacts", old_bundle
    before = run_successfully(
        [sys.executable, directory / "entrypoint.py"], *options, env=environment
    ).stdout
    before, after = (
        pl.read_csv(text.encode())
        for text in (before, run_successfully(SCORE_COMMAND, *options).stdout)
    )
    assert read_manifest(old_bundle)["format_version"] == 1
    assert after["prediction"].equals(before["prediction"])
    np.testing.assert_allclose(after.to_numpy(), before.to_numpy(), rtol=0, atol=0.011)

    migrated = read_bundle(old_bundle)
    assert migrated.read("lightgbm.txt").startswith(b"tree")
    assert Scorer(migrated).zones.locate(40.759, -73.9855) == 230
    publish_bundle(migrated, tmp_path / "again")
    assert read_bundle(tmp_path / "again").id == migrated.id


def test_format_2_maps_points_to_zones_at_any_distance(tmp_path):
    environment = extract_release(FORMAT_2, directory := tmp_path / "release")
    points = np.random.default_rng(0).normal((40.75, -73.95), 0.1, (3_000, 2, 2)).reshape(-1, 4)
    points[0, 2:] = 39.953, -75.165  # Philadelphia
    requests = pl.DataFrame(points, POINT_FIELDS).hstack(make_random_requests(3_000)[:, 2:])
    source = write_parquet(requests, tmp_path / "in.parquet")
    options = source, "-", "--intervals", "--artifacts", directory / "artifacts"
    before = run_successfully(
        [sys.executable, directory / "entrypoint.py"], *options, env=environment
    ).stdout
    assert run_successfully(SCORE_COMMAND, *options).stdout.splitlines() == before.splitlines()


def test_format_1_bundle_accepts_update(old_bundle, tmp_path):
    trips = write_parquet(make_tlc_trips(500, "2024-03-01"), tmp_path / "trips.parquet")
    run_successfully(
        TAXI_ETA_COMMAND, "update", trips, "--artifacts", old_bundle, "--out", tmp_path / "new"
    )
    assert read_manifest(tmp_path / "new")["updates"][0]["parent"] == read_bundle(old_bundle).id

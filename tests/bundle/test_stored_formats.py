"""Pins the stored names, which a write-then-read test would let a rename change silently.

fixtures/format_3.tar.xz holds a bundle that release 0.3.0 trained on 1,500 synthetic trips and
updated twice, and 0.3.0's predictions from it. Its coordinate model was removed to save space.
"""

import io
import json
import tarfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from taxi_eta import Scorer
from taxi_eta.bundle.format import read_manifest
from taxi_eta.bundle.layout import Column, Step, Timeline
from taxi_eta.bundle.migration import read_bundle
from taxi_eta.model.traffic import Correction, TrafficIndex

OUTPUT_COLUMNS = ["prediction", "p10", "p90"]


@pytest.fixture(scope="module")
def fixture_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("format_3")
    with tarfile.open(Path(__file__).parent / "fixtures/format_3.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture(scope="module")
def format_3_bundle(fixture_directory):
    return read_bundle(fixture_directory / "bundle")


def test_format_3_bundle_keeps_its_id_and_predictions(fixture_directory, format_3_bundle):
    stored_manifest = read_manifest(fixture_directory / "bundle")
    assert stored_manifest["format_version"] == 3
    assert stored_manifest["checksum"].startswith(format_3_bundle.id)
    expected = pl.read_csv(fixture_directory / "predictions.csv")
    actual = Scorer(format_3_bundle).predict_frame(expected.drop(OUTPUT_COLUMNS), intervals=True)
    np.testing.assert_allclose(actual, expected[OUTPUT_COLUMNS], rtol=0, atol=0.011)


def test_manifest_entries_round_trip_with_their_stored_keys(format_3_bundle):
    manifest = format_3_bundle.manifest
    entries = {
        "columns": [Column.from_manifest(entry).to_manifest() for entry in manifest["columns"]],
        "steps": [Step.from_manifest(entry).to_manifest() for entry in manifest["steps"]],
        "timeline": Timeline.from_manifest(manifest["timeline"]).to_manifest(),
    }
    assert json.loads(json.dumps(entries)) == {key: manifest[key] for key in entries}


def test_traffic_index_round_trips_with_its_stored_file_names(format_3_bundle):
    names = ["levels.npy", "pair_levels.npy", "areas.npy", "calendar.npy"]
    files = TrafficIndex.from_bundle(format_3_bundle).serialize()
    assert files == {name: format_3_bundle.read(name) for name in names}


def test_correction_round_trips_with_its_stored_keys(format_3_bundle):
    correction = Correction.from_bundle(format_3_bundle, "correction_yellow.npz")
    rewritten = np.load(io.BytesIO(correction.serialize()))
    np.testing.assert_equal(
        dict(rewritten), dict(format_3_bundle.load_npz("correction_yellow.npz"))
    )

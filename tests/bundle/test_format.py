import json
import shutil

import pytest

from helpers import REQUEST
from taxi_eta import BadBundle, Scorer
from taxi_eta.bundle.format import FORMAT_VERSION
from taxi_eta.bundle.locations import get_shipped_bundle_directory


@pytest.fixture
def bundle_copy(tmp_path):
    return shutil.copytree(get_shipped_bundle_directory(), tmp_path / "bundle")


def edit_manifest(directory, **changes):
    path = directory / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_artifacts_argument_overrides_environment(bundle_copy, scorer, monkeypatch):
    monkeypatch.setenv("TAXI_ETA_ARTIFACTS", str(bundle_copy / "absent"))
    assert Scorer(bundle_copy).predict(REQUEST) == scorer.predict(REQUEST)
    with pytest.raises(BadBundle, match="absent: no bundle here"):
        Scorer()


def test_error_names_damaged_or_missing_file(bundle_copy):
    for path in bundle_copy.glob("*.onnx"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    with pytest.raises(BadBundle, match=r"\.onnx: damaged"):
        Scorer(bundle_copy)
    path.unlink()
    with pytest.raises(BadBundle, match=f"{path.name}: missing"):
        Scorer(bundle_copy)


def test_modified_or_newer_manifest_is_rejected(bundle_copy):
    edit_manifest(bundle_copy, members=["lightgbm", "embedding", "transformer"])
    with pytest.raises(BadBundle, match=r"manifest\.json: damaged"):
        Scorer(bundle_copy)
    edit_manifest(bundle_copy, format_version=FORMAT_VERSION + 1)
    with pytest.raises(BadBundle, match=f"format version {FORMAT_VERSION + 1} is newer"):
        Scorer(bundle_copy)


def test_unused_file_is_verified_on_read(bundle_copy):
    path = next(bundle_copy.glob("lightgbm.*.txt"))
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    bundle = Scorer(bundle_copy).bundle
    with pytest.raises(BadBundle, match=f"{path.name}: damaged"):
        bundle.read("lightgbm.txt")

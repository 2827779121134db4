import os
import shutil
import subprocess
import sys

import pytest

from taxi_eta.bundle import publishing
from taxi_eta.bundle.format import build_bundle
from taxi_eta.bundle.locations import get_shipped_bundle_directory
from taxi_eta.bundle.migration import read_bundle
from taxi_eta.bundle.publishing import (
    MAX_ARCHIVED_BUNDLES,
    list_archived_bundles,
    publish_bundle,
    roll_back_bundle,
)
from taxi_eta.system.errors import BadBundle, TaxiEtaError

PUBLISH_LOOP = """
import sys, pathlib
from taxi_eta.bundle.format import build_bundle
from taxi_eta.bundle.publishing import publish_bundle
for number in range(2_000):
    content = f"{sys.argv[2]} {number}".encode()
    bundle = build_bundle({}, {"a.txt": content, "b.txt": content})
    publish_bundle(bundle, pathlib.Path(sys.argv[1]))
    print(flush=True)
"""


def test_bundle_is_consistent_during_replacement_and_after_kill(tmp_path):
    command = [sys.executable, "-c", PUBLISH_LOOP, tmp_path]
    writers = [subprocess.Popen([*command, name], stdout=subprocess.PIPE) for name in "xy"]
    try:
        assert all(writer.stdout.readline() for writer in writers)
        seen = [read_bundle(tmp_path).files for _ in range(1_000)]
    finally:
        for writer in writers:
            writer.kill()
            writer.communicate()
    assert all(files["a.txt"] == files["b.txt"] for files in [*seen, read_bundle(tmp_path).files])


def test_publish_deletes_only_previous_bundle_files(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for content in (b"old", b"new"):
        publish_bundle(build_bundle({}, {"model.txt": content}), tmp_path)
    assert sorted(path.read_bytes() for path in tmp_path.glob("*.txt")) == [b"mine", b"new"]


def test_foreign_manifest_is_not_replaced(tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "a web app"}')
    with pytest.raises(TaxiEtaError, match="not a bundle's manifest"):
        publish_bundle(build_bundle({}, {}), tmp_path)


def make_version(number):
    return build_bundle({}, {"model.txt": b"%d" % number, "zones.txt": b"the same in all"})


def publish_versions(directory, count):
    for number in range(count):
        publish_bundle(make_version(number), directory)


def test_rollback_restores_one_version_at_a_time_and_is_reversible(tmp_path):
    publish_versions(tmp_path, 3)
    for number in (1, 0):
        roll_back_bundle(tmp_path)
        assert read_bundle(tmp_path) == make_version(number)
    with pytest.raises(TaxiEtaError, match=f"no earlier bundle.*--to takes.*{make_version(2).id}"):
        roll_back_bundle(tmp_path)
    roll_back_bundle(tmp_path, make_version(2).id)
    assert read_bundle(tmp_path) == make_version(2)


def test_archive_holds_latest_bundles_without_duplicates(tmp_path):
    publish_versions(tmp_path, 9)
    assert publish_bundle(make_version(8), tmp_path) is None
    archived = [read_bundle(entry.directory) for entry in list_archived_bundles(tmp_path)]
    assert archived == [make_version(7 - age) for age in range(MAX_ARCHIVED_BUNDLES)]


def test_rollback_restores_identical_files(tmp_path):
    def read_contents(directory):
        return {path.name: path.read_bytes() for path in directory.glob("[!.]*")}

    directory = shutil.copytree(get_shipped_bundle_directory(), tmp_path / "prod")
    publish_bundle(make_version(0), directory)
    roll_back_bundle(directory)
    assert read_contents(directory) == read_contents(get_shipped_bundle_directory())


def test_rollback_replaces_damaged_bundle_but_never_restores_one(tmp_path):
    publish_versions(tmp_path, 3)
    next(list_archived_bundles(tmp_path)[1].directory.glob("model.*")).write_text("rot")
    (tmp_path / "manifest.json").write_text("{")
    roll_back_bundle(tmp_path)
    with pytest.raises(BadBundle, match="damaged"):
        roll_back_bundle(tmp_path)
    assert read_bundle(tmp_path) == make_version(1)


def test_failed_publish_preserves_bundle_and_rollback(tmp_path, monkeypatch):
    def fail_on_manifest(path, content, write=publishing._write_file):
        if path == tmp_path / "manifest.json":
            raise OSError("No space left on device")
        write(path, content)

    publish_versions(tmp_path, 2)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(publishing, "_write_file", fail_on_manifest)
        publish_bundle(make_version(2), tmp_path)
    assert read_bundle(tmp_path) == make_version(1)
    roll_back_bundle(tmp_path)
    assert read_bundle(tmp_path) == make_version(0)


def test_rollback_without_archive_creates_no_directory(tmp_path):
    with pytest.raises(TaxiEtaError, match="no earlier bundle"):
        roll_back_bundle(tmp_path / "typo")
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
def test_root_chowns_files_to_directory_owner(tmp_path):
    os.chown(tmp_path, 1234, 1234)
    publish_versions(tmp_path / "bundles/prod", 2)
    assert {path.stat().st_uid for path in tmp_path.rglob("*")} == {1234}


def test_pruning_spares_latest_bundle_without_updates(tmp_path):
    publish_versions(tmp_path, 2)
    for number in range(MAX_ARCHIVED_BUNDLES + 3):
        publish_bundle(
            make_version(1).with_updates(
                {"updates": [{"rows": number, "covered_through": {}}]}, {}
            ),
            tmp_path,
        )
    assert len(list_archived_bundles(tmp_path)) == MAX_ARCHIVED_BUNDLES + 1
    roll_back_bundle(tmp_path, make_version(1).id)
    assert read_bundle(tmp_path) == make_version(1)

"""`update --latest`, against a directory and a server on loopback."""

import datetime as dt
from pathlib import Path

import pytest

from helpers import make_tlc_trips, write_parquet
from taxi_eta.bundle.format import Bundle
from taxi_eta.io.options import ReadOptions
from taxi_eta.updating import download, latest
from taxi_eta.updating.download import ZONE_LOOKUP_PATH, get_month_path, list_months_after
from taxi_eta.updating.update import UpdateResult
from tlc_site import serve_directory

# Oldest first. The last three are not published.
TRAINED, *MONTHS = list_months_after(dt.date.today() - dt.timedelta(days=800))[:19][::-1]
PUBLISHED = MONTHS[:-3]


@pytest.fixture
def server(tmp_path, monkeypatch):
    for month in (TRAINED, *PUBLISHED):
        write_parquet(make_tlc_trips(5), tmp_path / get_month_path("yellow", month))
    with serve_directory(tmp_path, monkeypatch) as server:
        server.absent_status = 403
        yield server


@pytest.fixture(params=["the TLC", "a mirror", "a directory"])
def site(request, server, tmp_path, monkeypatch):
    if request.param == "the TLC":
        monkeypatch.setattr(download, "TLC_SITE", server.url)
        (tmp_path / "misc").mkdir()
        (tmp_path / ZONE_LOOKUP_PATH).touch()
    return str(tmp_path) if request.param == "a directory" else server.url


@pytest.fixture
def run_latest(monkeypatch):
    """Return a function that runs `update_to_latest` with the fit replaced by a record of the
    downloaded months, and checks that only one download is on disk at a time.
    """
    paths: list[Path] = []

    def read_input_trips(bundle, files, *_):
        assert files[0].exists()
        assert not any(path.parent.exists() for path in paths)
        paths.extend(files)
        return {"month": dt.date.fromisoformat(f"{files[0].stem[-7:]}-01")}

    monkeypatch.setattr(latest, "read_input_trips", read_input_trips)
    monkeypatch.setattr(latest, "update_bundle", lambda b, month, **_: UpdateResult(b, [month], []))

    def run(manifest, site, fleet="yellow"):
        result = latest.update_to_latest(Bundle(manifest, {}), ReadOptions(fleet=fleet), site)
        assert not any(path.parent.exists() for path in paths)
        return result.errors or [report["month"] for report in result.reports]

    return run


def make_date_range(month):
    return {"first_day": str(month.replace(day=3)), "last_day": str(month.replace(day=17))}


def make_manifest(*learned, trained=TRAINED, fleet="yellow"):
    months = [f"{fleet} {month:%Y-%m}" for month in learned]
    return {"training": make_date_range(trained), "tlc_months": months}


def test_latest_downloads_newest_twelve_months_once(run_latest, site):
    assert run_latest(make_manifest(), site) == PUBLISHED[-12:]
    assert run_latest(make_manifest(*PUBLISHED[-12:]), site) == []


def test_latest_without_new_months_waits_only_seconds(run_latest, server, tmp_path, monkeypatch):
    monkeypatch.setattr(download, "TLC_SITE", server.url)
    write_parquet(make_tlc_trips(5), tmp_path / ZONE_LOOKUP_PATH)
    assert run_latest(make_manifest(*PUBLISHED), server.url) == []
    assert sum(server.sleep_seconds) <= 6


def test_latest_skips_only_trained_months_and_learned_months_of_the_fleet(run_latest, site):
    first, second, third, last = PUBLISHED[-4:]
    assert run_latest(make_manifest(third, trained=first), site) == [second, last]
    assert run_latest(make_manifest(last, trained=third, fleet="green"), site) == [last]
    assert run_latest(make_manifest(trained=last), site) == []


@pytest.mark.parametrize(("trip_count", "is_skipped"), [(4, False), (40_000, True)])
def test_format_3_update_marks_month_only_with_many_trips(
    run_latest, server, tmp_path, trip_count, is_skipped
):
    entry = make_date_range(PUBLISHED[-1]) | {"fleets": {"yellow": trip_count}}
    manifest = make_manifest(trained=PUBLISHED[-2]) | {"updates": [entry]}
    assert run_latest(manifest, str(tmp_path)) == ([] if is_skipped else [PUBLISHED[-1]])


def test_throttling_is_an_error(run_latest, server):
    server.is_throttled = lambda number: True
    (error,) = run_latest(make_manifest(), server.url)
    assert "403, which may indicate rate limiting" in error


def test_site_without_fleet_files_is_an_error(run_latest, tmp_path):
    (error,) = run_latest(make_manifest(), str(tmp_path / "misspelt"), "green")
    assert "no file like trip-data/green_tripdata" in error

"""The command, as an operator's pipeline would run it."""

import datetime as dt
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from helpers import ROOT, TAXI_ETA_COMMAND, extract_release, run_successfully, write_parquet
from synthetic_trips import AIRPORT, DATE, generate_trips
from taxi_eta import Scorer, TaxiEtaError
from taxi_eta.bundle.format import serialize_npz
from taxi_eta.bundle.locations import get_shipped_bundle_directory
from taxi_eta.bundle.migration import read_bundle
from taxi_eta.bundle.publishing import MAX_ARCHIVED_BUNDLES
from taxi_eta.domain.days import to_day_number

PROD = Path("prod")
LATEST = ("update", "--latest", "--tlc=tlc", "--out=prod")


def list_last_days(directory=PROD):
    return [entry["last_day"] for entry in read_bundle(directory).manifest.get("updates", [])]


@pytest.fixture
def month_files(taxi_eta, scorer):
    march = generate_trips(scorer, duration_factor=pl.when(AIRPORT).then(1.2).otherwise(0.92))
    write_parquet(march, Path("march.parquet"))
    write_parquet(generate_trips(scorer, 500, "2024-04-08"), Path("april.parquet"))
    write_parquet(march.with_columns(pl.col("duration_seconds") * 10), Path("tenths.parquet"))


@pytest.mark.usefixtures("month_files")
def test_update_continues_from_output_directory_and_can_be_rolled_back(taxi_eta, monkeypatch):
    text = taxi_eta("update", "march.parquet", "--out=prod").stdout
    for phrase in (
        "Learned from",
        "Airports",
        "held out",
        "is in prod",
        "previous bundle's forecast",
    ):
        assert phrase in text
    march = read_bundle(PROD)
    assert march.manifest["fit_for_challenge"] is False
    assert "are repeats" in taxi_eta("update", "march.parquet", "--out=prod").stdout

    monkeypatch.setenv("TAXI_ETA_ARTIFACTS", str(get_shipped_bundle_directory()))
    taxi_eta("update", "april.parquet", "--out=prod")
    assert list_last_days() == ["2024-03-17", "2024-04-28"]
    taxi_eta("rollback", "prod")
    assert read_bundle(PROD) == march

    restarted = taxi_eta(
        "update", "april.parquet", "--out=prod", "--artifacts", get_shipped_bundle_directory()
    )
    assert "did not start from the replaced bundle" in restarted.stdout
    assert list_last_days() == ["2024-04-28"]


@pytest.mark.usefixtures("month_files")
def test_dry_run_writes_nothing_and_prints_json_report(taxi_eta):
    report = json.loads(
        taxi_eta("update", "march.parquet", "--out=prod", "--dry-run", "--json").stdout
    )
    assert not PROD.exists()
    (update,) = report["updates"]
    assert update["held_out"]["after"]["mae"] < update["held_out"]["before"]["mae"]
    airports = update["moves"]["yellow"]["regions"]["Airports"]["change"]
    assert " ".join(update["trips"]) == (
        "given learned repeated out_of_date on_occasions cut_off not_sampled bad dropped"
    )
    assert airports == pytest.approx(np.log(1.2), abs=0.04)
    taxi_eta("update", "march.parquet", "--out=prod")
    assert read_bundle(PROD).id == report["bundle_id"]


@pytest.mark.usefixtures("month_files")
def test_refused_update_writes_nothing_unless_forced(taxi_eta):
    with pytest.raises(TaxiEtaError, match=r"tenths.parquet: refused.*tenths of a second.*--force"):
        taxi_eta("update", "tenths.parquet", "--out=prod")
    assert not PROD.exists()
    assert "was forced" in taxi_eta("update", "tenths.parquet", "--out=prod", "--force").stdout
    assert list_last_days()


def test_christmas_trips_leave_bundle_unchanged(taxi_eta, scorer):
    write_parquet(generate_trips(scorer, 500, "2024-12-23", 7), Path("christmas.parquet"))
    assert "Learned nothing" in taxi_eta("update", "christmas.parquet", "--out=prod").stdout
    assert read_bundle(PROD) == scorer.bundle


@pytest.mark.usefixtures("month_files")
def test_concurrent_updates_are_both_applied():
    commands = (
        [*TAXI_ETA_COMMAND, "update", f"{m}.parquet", "--out=prod"] for m in ("march", "april")
    )
    runs = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for command in commands]
    assert [run.wait(120) for run in runs] == [0, 0]
    assert sorted(list_last_days()) == ["2024-03-17", "2024-04-28"]


def test_refused_month_does_not_block_other_months(taxi_eta, scorer):
    for month, times in (("03", 0.9), ("04", 3), ("05", 0.9)):
        trips = generate_trips(
            scorer, 1_000, f"2024-{month}-01", duration_factor=times, fleet="green"
        )
        write_parquet(trips, Path(f"tlc/trip-data/green_tripdata_2024-{month}.parquet"))
    with pytest.raises(TaxiEtaError, match=r"^green_tripdata_2024-04.parquet: refused"):
        taxi_eta("update", "--latest", "--tlc=tlc", "--fleet=green", "--out=prod")
    assert list_last_days() == ["2024-03-21", "2024-05-21"]
    Path("tlc/trip-data/green_tripdata_2024-04.parquet").unlink()
    again = taxi_eta("update", "--latest", "--tlc=tlc", "--fleet=green", "--out=prod")
    assert "Nothing new" in again.stdout


def write_tlc_months(scorer, *months):
    for month in months:
        trips = generate_trips(scorer, 600, f"2024-{month:02}-05", 8, duration_factor=0.9)
        write_parquet(trips, Path(f"tlc/trip-data/yellow_tripdata_2024-{month:02}.parquet"))


def test_damaged_month_is_named_and_later_months_are_learned(taxi_eta, scorer, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    write_tlc_months(scorer, 6)
    Path("tlc/trip-data/yellow_tripdata_2024-03.parquet").write_text("<html>")
    write_parquet(pl.DataFrame({"a": [1]}), Path("tlc/trip-data/yellow_tripdata_2024-04.parquet"))
    with pytest.raises(TaxiEtaError, match=r"2024-03.parquet.*2024-04.parquet.*no column"):
        taxi_eta(*LATEST)
    assert list_last_days() == ["2024-06-12"]


def test_own_trips_do_not_make_latest_skip_months(taxi_eta, scorer):
    write_tlc_months(scorer, 3, 4, 6)
    few = pl.concat([generate_trips(scorer, 2, start, 2) for start in ("2024-03-05", "2024-06-05")])
    taxi_eta("update", write_parquet(few, Path("yellow.parquet")), "--out=prod")
    taxi_eta("update", "tlc/trip-data/yellow_tripdata_2024-04.parquet", "--out=prod")
    updates = json.loads(taxi_eta(*LATEST, "--json").stdout)["updates"]
    assert [(update["last_day"], update["rows"]) for update in updates] == [
        ("2024-03-12", 600),
        ("2024-06-12", 600),
    ]


def test_latest_does_not_undo_rollback_unless_forced(taxi_eta, scorer):
    for month in (3, 4):
        write_tlc_months(scorer, month)
        taxi_eta(*LATEST)
    taxi_eta("rollback", "prod")
    assert "rollback undid them: yellow 2024-04" in taxi_eta(*LATEST).stdout
    for seed in range(MAX_ARCHIVED_BUNDLES + 1):  # until the rolled-back bundle is pruned
        operator_file = write_parquet(
            generate_trips(scorer, 3, n_days=1, seed=seed), Path("own.parquet")
        )
        taxi_eta("update", operator_file, "--out=prod")
    write_tlc_months(scorer, 6)
    taxi_eta(*LATEST)
    assert read_bundle(PROD).manifest["tlc_months"] == ["yellow 2024-03", "yellow 2024-06"]
    taxi_eta(*LATEST, "--force")
    assert list_last_days()[-1] == "2024-04-12"


def test_refused_first_update_does_not_break_concurrent_update(taxi_eta, scorer):
    trips = generate_trips(scorer, 500)
    os.mkfifo("refused.csv")
    command = [*TAXI_ETA_COMMAND, "update", "refused.csv", "--out=prod"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as refused:
        with Path("refused.csv").open("w") as pipe:  # returns once that update is reading
            taxi_eta("update", write_parquet(trips, Path("valid.parquet")), "--out=prod")
            pipe.write(trips.with_columns(pl.col("duration_seconds") * 3).write_csv())
        assert b"refused" in refused.communicate(timeout=120)[1]
    assert list_last_days() == ["2024-03-17"]


def test_dropped_rows_are_reported(taxi_eta, scorer):
    trips = generate_trips(scorer, 1_000).filter(pl.col("duration_seconds").is_between(30, 10_000))
    too_short = trips[:100].with_columns(duration_seconds=5.0)
    write_parquet(pl.concat([trips[:900], too_short]), Path("trips.parquet"))
    text = taxi_eta("update", "trips.parquet", "--out=prod").stdout
    assert "900 of 1,000 rows" in text
    assert "100 last under 30 s or over 3 h" in text


@pytest.mark.parametrize("valid_count", [0, 100])
def test_file_with_mostly_dropped_rows_is_refused(taxi_eta, scorer, valid_count):
    trips = generate_trips(scorer, 1_000)
    milliseconds = trips[valid_count:].with_columns(pl.col("duration_seconds") * 1_000)
    write_parquet(pl.concat([trips[:valid_count], milliseconds]), Path("ms.parquet"))
    write_parquet(generate_trips(scorer, 3_000, seed=1), Path("valid.parquet"))
    with pytest.raises(TaxiEtaError, match=r"in ms.parquet, [\d,]+ of 1,000 rows.*in seconds"):
        taxi_eta("update", "valid.parquet", "ms.parquet", "--out=prod")
    assert not PROD.exists()


def test_point_beyond_distance_limit_is_a_bad_row(taxi_eta):
    Path("trips.csv").write_text(
        "pickup_zone,dropoff_latitude,dropoff_longitude,requested_at,duration_seconds\n"
        "132,40.759,-73.9855,2024-03-05 10:00,3000\n"
        "132,39.953,-75.165,2024-03-05 10:00,7000\n"  # Philadelphia
    )
    report = json.loads(taxi_eta("update", "trips.csv", "--out=prod", "--json", status=3).stdout)
    assert (report["bad_rows"], report["updates"][0]["rows"]) == (1, 1)


def test_blank_count_means_flex_fare_only_in_tlc_columns(
    taxi_eta, scorer, compute_ratios, later_trips
):
    is_blank, tlc_names = pl.int_range(pl.len()) % 4 == 0, {"requested_at": "tpep_pickup_datetime"}
    trips = generate_trips(scorer, duration_factor=pl.when(is_blank).then(1.2).otherwise(1))
    trips = trips.with_columns(passenger_count=pl.when(~is_blank).then(1)).rename(tlc_names)
    taxi_eta("update", write_parquet(trips, Path("tlc.parquet")), "--out=prod")
    bundle, blanks = read_bundle(PROD), later_trips.with_columns(passenger_count=pl.lit(None, int))
    assert compute_ratios(bundle, blanks.rename(tlc_names)).median() == pytest.approx(1.2, abs=0.04)
    assert compute_ratios(bundle, blanks).equals(compute_ratios(bundle))
    request, updated = later_trips.row(0, named=True), Scorer(bundle)
    assert updated.predict(request | {"passenger_count": None}) == updated.predict(request)

    operator_trips = generate_trips(scorer, duration_factor=1.2).with_columns(
        passenger_count=pl.lit(None, int)
    )
    taxi_eta("update", write_parquet(operator_trips, Path("own.parquet")), "--out=own")
    assert compute_ratios(read_bundle(Path("own"))).median() == pytest.approx(1.2, abs=0.025)


def test_format_3_correction_is_the_initial_value_of_later_updates(apply_update, tmp_path):
    with tarfile.open(ROOT / "tests/bundle/fixtures/format_3.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    old = Scorer(tmp_path / "bundle")
    april, may = (
        generate_trips(old, 3_000, s, duration_factor=0.9) for s in ("2024-04-08", "2024-05-06")
    )
    in_order = Scorer(apply_update(apply_update(old.bundle, april), may))
    reordered = Scorer(apply_update(apply_update(old.bundle, may), april))
    assert in_order.bundle.manifest["format_version"] == 4
    for start, expected, tolerance in (("2024-02-26", 1, 0.005), ("2024-06-03", 0.9, 0.025)):
        requests = generate_trips(old, 500, start)
        predictions = in_order.predict_frame(requests)
        ratios = (predictions / old.predict_frame(requests)).to_series()
        assert ratios.median() == pytest.approx(expected, abs=tolerance)
        np.testing.assert_allclose(reordered.predict_frame(requests), predictions, rtol=1e-3)


def test_trips_that_predate_representative_format_3_update_are_skipped(run_update, scorer):
    last_days = [to_day_number(dt.date(2024, 6, 30)), to_day_number(dt.date(2024, 3, 3))]
    evidence = {"evidence_yellow.npz": serialize_npz({"last_days": last_days})}
    trips = generate_trips(scorer, 500)
    counts = run_update(scorer.bundle.with_updates({}, evidence), trips)[1]["trips"]
    earlier_count = len(trips.filter(dt.date(2024, 3, 3) >= DATE))
    assert (counts["out_of_date"], counts["learned"]) == (earlier_count, 500 - earlier_count)


@pytest.mark.parametrize("arguments", [[], ["a.csv", "--latest", "--tlc=."], ["a.csv", "--tlc=."]])
def test_update_requires_either_files_or_latest(taxi_eta, arguments):
    taxi_eta("update", "--out=prod", *arguments, status=2)


def test_installed_bundle_is_never_written(taxi_eta, tmp_path):
    (tmp_path / "link").symlink_to(get_shipped_bundle_directory())
    for out in (get_shipped_bundle_directory(), "link/inner"):
        with pytest.raises(TaxiEtaError, match="installed bundle"):
            taxi_eta("update", "none.parquet", "--out", out)


def test_format_2_update_keeps_predictions_and_accepts_more(
    apply_update, scorer, later_trips, tmp_path
):
    environment = extract_release("3a43563", tmp_path)
    march = generate_trips(scorer, duration_factor=0.9).filter(
        pl.col("duration_seconds").is_between(30, 9e3)
    )
    requests = write_parquet(later_trips, tmp_path / "in.parquet")
    for arguments in (
        ["update", write_parquet(march, tmp_path / "march.parquet"), "--out=old"],
        ["score", requests, "out.parquet", "--intervals", "--artifacts=old"],
    ):
        run_successfully(
            [sys.executable, "-m", "taxi_eta"], *arguments, cwd=tmp_path, env=environment
        )
    old, predictions = Scorer(tmp_path / "old"), pl.read_parquet(tmp_path / "out.parquet")
    assert old.predict_frame(later_trips, intervals=True).equals(predictions.drop("row_idx"))

    assert apply_update(old.bundle, march) is old.bundle
    for times in (1, 0.9):
        new = Scorer(
            apply_update(old.bundle, generate_trips(old, start="2024-03-18", duration_factor=times))
        )
        ratios = new.predict_frame(later_trips)["prediction"] / predictions["prediction"]
        assert ratios.median() == pytest.approx(times, abs=0.025)

"""Finished trips, as grading and training read them."""

import datetime as dt
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest

from helpers import make_random_requests, make_tlc_trips, write_parquet
from taxi_eta import BadFile
from taxi_eta.domain.fleets import FLEETS
from taxi_eta.io.bad_rows import BadRows
from taxi_eta.io.options import ReadOptions
from taxi_eta.io.trips import read_trips

TIMES = pl.col(pl.Datetime)


@pytest.fixture
def bad_rows():
    return BadRows()


@pytest.fixture
def read_content(scorer, tmp_path, bad_rows):
    def read_content(content, name="in", extra=(), **options):
        path = tmp_path / name
        path.write_text(content) if isinstance(content, str) else write_parquet(content, path)
        trips = read_trips(path, scorer.zones, ReadOptions(**options), bad_rows, extra=extra)
        return pl.concat(trips)

    return read_content


def make_csv_with_durations(separator, *durations):
    frame = make_random_requests(len(durations)).with_columns(duration_seconds=pl.Series(durations))
    return frame.write_csv(separator=separator)


@pytest.mark.parametrize(
    ("separator", "durations"),
    [
        (",", ["1,889", "870"]),
        ("\t", ["1,889", "870"]),
        (",", ["1,889.00", "870.00"]),
        (",", ["1889.000", "870.000"]),
        (";", ["1.889", "870"]),
        (";", ["1.889,0", "870,000"]),
        (";", ["1889.0", "870.000"]),
        ("\t", ["1.889", "870,0"]),
        (";", ["1 889", " 870 "]),
        (";", ["1'889", "8.7e2"]),
    ],
)
def test_thousands_and_decimal_marks_are_inferred(read_content, separator, durations):
    assert read_content(make_csv_with_durations(separator, *durations))[
        "duration_seconds"
    ].to_list() == [1889, 870]


@pytest.mark.parametrize(
    ("separator", "durations"),
    [
        (",", ["1.889", "870"]),
        (";", ["1,889", "870"]),
        ("\t", ["870,000"]),
        ("\t", ["1,889", "870,5", "870.5"]),
    ],
)
def test_ambiguous_number_is_rejected_with_its_value(read_content, separator, durations):
    with pytest.raises(BadFile, match=f"'{durations[0]}' in duration_seconds is ambiguous"):
        read_content(make_csv_with_durations(separator, *durations))


def test_unreadable_duration_is_bad_row_and_short_trip_is_filtered(read_content, bad_rows):
    assert (
        len(read_content(make_csv_with_durations(",", "870", "5", "n/a", "1,88,9", "inf", None)))
        == 1
    )
    summary = bad_rows.format_summary("were left out")
    for phrase in ("4 of 6", "3 where duration_seconds is unreadable", "duration_seconds='n/a'"):
        assert phrase in summary


def test_null_sentinel_dropoff_is_bad_row(read_content, bad_rows):
    trips = make_tlc_trips(3)
    trips[1, "tpep_dropoff_datetime"] = np.datetime64("1970", "us").item()
    assert (len(read_content(trips)), bad_rows.count) == (2, 1)
    assert "dropoff_at='1970-01-01T00:00:00'" in bad_rows.format_summary("were left out")


def test_extra_columns_are_parsed_as_numbers(read_content, bad_rows):
    trips = make_tlc_trips(3).with_columns(served=pl.Series(["1,200", "soon", "60.5"]))
    assert read_content(trips, extra=["Served"])["Served"].to_list() == [1200, 60.5]
    assert bad_rows.count == 1


@pytest.mark.parametrize("start", ["2024-03-10T06:50:00", "2024-11-03T05:50:00"])
def test_duration_across_dst_change_is_elapsed_time(read_content, start):
    pickup = pl.lit(start).str.to_datetime()
    naive = make_tlc_trips(1).with_columns(
        tpep_pickup_datetime=pickup, tpep_dropoff_datetime=pickup.dt.offset_by("30m")
    )
    utc = naive.with_columns(TIMES.dt.replace_time_zone("UTC"))
    local = utc.with_columns(TIMES.dt.convert_time_zone("America/New_York"))
    with_month_names = local.write_csv(datetime_format="%d %b %Y %H:%M %Z")
    declared_utc = (read_content(trips, times="utc") for trips in (naive, utc))
    for trips in (*declared_utc, *map(read_content, (local, local.write_csv(), with_month_names))):
        assert trips["duration_seconds"].to_list() == [1800]


GENERIC = make_tlc_trips(5).rename(lambda name: name.removeprefix("tpep_"))
HIGH_VOLUME = GENERIC.rename({"trip_distance": "trip_miles"}).with_columns(driver_pay=9.5)


@pytest.mark.parametrize(
    ("trips", "fleet"),
    [
        (make_tlc_trips(5), "yellow"),
        (GENERIC, "yellow"),
        (GENERIC.rename({"trip_distance": "trip_miles"}), "yellow"),
        (make_tlc_trips(5).rename({"trip_distance": "trip_miles"}), "yellow"),
        (make_tlc_trips(5, prefix="lpep"), "green"),
        (HIGH_VOLUME, "fhvhv"),
        (GENERIC.with_columns(ehail_fee=0), "yellow"),
        (GENERIC.with_columns(ehail_fee=0, Service_Type=pl.lit("Green")), "green"),
        (HIGH_VOLUME.with_columns(cab_type=pl.lit(b"yellow")), "yellow"),
        (HIGH_VOLUME.with_columns(hvfhs_license_num=pl.lit(None, pl.String)), "yellow"),
        (GENERIC.with_columns(cab_type=pl.lit("Lyft")), "fhvhv"),
        (GENERIC.with_columns(service_type=pl.lit("shared"), fleet=pl.lit("green")), "green"),
        (GENERIC.with_columns(hvfhs_license_num=pl.lit("HV0003")), "fhvhv"),
    ],
)
def test_fleet_is_inferred_from_columns_unless_given(read_content, trips, fleet):
    assert set(read_content(trips)["fleet"]) == {FLEETS.index(fleet)}
    assert read_content(trips)["trip_distance"].null_count() == 0
    assert set(read_content(trips, fleet="green")["fleet"]) == {FLEETS.index("green")}


def test_trip_time_is_duration_only_in_high_volume_file(read_content):
    assert set(read_content(HIGH_VOLUME.with_columns(trip_time=77))["duration_seconds"]) == {77}
    assert read_content(GENERIC.with_columns(trip_time=77)).equals(read_content(GENERIC))


@pytest.mark.parametrize(
    "name", ["fhvhv_tripdata_2023-02.parquet", "green_tripdata_2023-02.csv.gz"]
)
def test_tlc_monthly_file_drops_pickups_of_other_months(read_content, name):
    assert set(read_content(make_tlc_trips(50), name)["requested_at"].dt.month()) == {2}


def test_trip_duration_is_used_only_without_dropoff_time(read_content):
    with_duration = GENERIC.with_columns(trip_duration=77)
    assert set(read_content(with_duration.drop("dropoff_datetime"))["duration_seconds"]) == {77}
    assert read_content(with_duration).equals(read_content(GENERIC))
    assert set(
        read_content(with_duration.with_columns(duration_seconds=88))["duration_seconds"]
    ) == {88}


@pytest.mark.parametrize("serialize", [lambda frame: frame, pl.DataFrame.write_csv])
def test_stacked_tables_keep_their_times_and_fleets(read_content, serialize):
    parts = [
        HIGH_VOLUME.with_columns(trip_time=77),
        make_tlc_trips(4),
        make_tlc_trips(3, prefix="lpep"),
    ]
    stacked = read_content(serialize(pl.concat(parts, how="diagonal"))).drop("trip_distance")
    separate = pl.concat(read_content(part.drop("trip_time", strict=False)) for part in parts)
    assert stacked.equals(separate.drop("trip_distance"))
    assert stacked["fleet"].to_list() == [2] * 5 + [0] * 4 + [1] * 3


def test_stacked_green_rows_do_not_change_other_rows_fleet(read_content):
    stacked = pl.concat([GENERIC, make_tlc_trips(3, prefix="lpep")], how="diagonal")
    assert read_content(stacked)["fleet"].to_list() == [0] * len(GENERIC) + [1] * 3


def test_future_trip_is_bad_row(read_content, bad_rows):
    today = dt.datetime.now(ZoneInfo("America/New_York")).date()
    days = [today, today + dt.timedelta(2), dt.date(2152, 1, 1)]  # midnight may pass meanwhile
    times = pl.Series([f"{day}T23:59:00" for day in days])
    assert (
        len(
            read_content(
                make_random_requests(3).with_columns(requested_at=times, duration_seconds=60)
            )
        )
        == 1
    )
    assert "2 where requested_at is after today" in bad_rows.format_summary("were left out")


def test_assigning_duration_and_dropoff_is_rejected(read_content):
    columns = {"duration_seconds": "trip_distance", "dropoff_at": "dropoff_datetime"}
    with pytest.raises(BadFile, match="dropoff_at=dropoff_datetime would not be used"):
        read_content(GENERIC, columns=columns)


def test_real_tlc_files_get_fleet_of_their_name(scorer, real_trips):
    for path in sorted((real_trips / "tlc/trip-data").glob("*_2023-1[02].parquet")):
        trips = pl.concat(read_trips(path, scorer.zones))
        assert set(trips["fleet"]) == {FLEETS.index(path.name.partition("_")[0])}


@pytest.mark.parametrize("fleet", FLEETS)
def test_tlc_file_name_sets_fleet_if_columns_do_not(read_content, fleet):
    name = f"{fleet}_tripdata_2023-01.parquet"
    trips = GENERIC.with_columns(pl.col(pl.Datetime).dt.replace(month=1, day=15))
    assert set(read_content(trips, name)["fleet"]) == {FLEETS.index(fleet)}
    assert set(read_content(make_tlc_trips(50), name)["fleet"]) == {FLEETS.index("yellow")}


@pytest.mark.parametrize("serialize", [lambda frame: frame, pl.DataFrame.write_csv])
def test_blank_passenger_count_is_null_only_in_tlc_columns(read_content, serialize):
    counts = pl.Series("passenger_count", [None, -1, 2, None, 9])
    parts = [trips.with_columns(counts) for trips in (make_tlc_trips(5), GENERIC)]
    expected = [None, 1, 2, None, 6], [1, 1, 2, 1, 6]
    for trips, expected_counts in zip(parts, expected, strict=True):
        assert read_content(serialize(trips))["passenger_count"].to_list() == expected_counts
    stacked = read_content(serialize(pl.concat(parts, how="diagonal")))
    assert stacked["passenger_count"].to_list() == [*expected[0], *expected[1]]

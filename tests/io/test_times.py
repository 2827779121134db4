import datetime as dt
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from taxi_eta import BadFile
from taxi_eta.domain.times import parse_relative_time, parse_time
from taxi_eta.io.iso_times import parse_iso_times
from taxi_eta.io.options import ReadOptions
from taxi_eta.io.times import TimeReader

NEW_YORK = ZoneInfo("America/New_York")


def read_times(column, order=None, times=None, name="requested_at"):
    return TimeReader(ReadOptions(order, times)).read_column(column, name).wall_clock


@given(st.datetimes(dt.datetime(2009, 1, 1), dt.datetime(2068, 1, 1), timezones=st.just(dt.UTC)))
def test_all_formats_of_an_instant_parse_to_the_same_time(instant):
    instant = instant.replace(second=0, microsecond=0)
    local = instant.astimezone(NEW_YORK)
    wall = local.replace(tzinfo=None)
    meridiem = "AM" if wall.hour < 12 else "PM"
    texts = [
        *(
            wall.isoformat(gap, unit)
            for gap in "T "
            for unit in ("minutes", "seconds", "microseconds")
        ),
        f" {wall:%Y/%m/%d %H:%M:%S} ",
        f"{wall:%d/%m/%Y} {(wall.hour - 1) % 12 + 1}:{wall:%M:%S} {meridiem}",
        f"{wall.day}/{wall.month}/{wall:%y %I:%M}{meridiem.lower()}",
        f"{wall:%d.%m.%Y %H:%M}",
        f"{wall:%Y %b %d %I:%M:%S} {meridiem}",
        f"{wall:%B %d, %Y %H:%M}",
        f"{instant:%Y-%m-%dT%H:%M:%S}Z",
        f"{instant:%Y-%m-%d %H:%M:%S} UTC",
        f"{instant:%Y-%m-%d %H:%M:%S}+00",
        f"{local:%Y-%m-%d %H:%M:%S%z}",
        f"{local:%Y-%m-%d %H:%M %Z}",
        local.isoformat(" "),
        f"{wall} America/New_York",
        f"{instant:%Y-%m-%d %H:%M:%S} +0000 UTC",
        f"{instant:%Y-%m-%d %H:%M:%S} +0000 +0000",
        f"{local:%Y-%m-%d %H:%M:%S %z %Z}",
        f"{local:%Y%m%dT%H%M%S%z}",
        f"{instant:%Y%m%dT%H%M}Z",
        f"{local:%a %b %d %Y %H:%M:%S GMT%z} (Eastern Time)",
        f"{local:%a, %d %b %Y %H:%M:%S %z}",
        f"{local:%a %b %d %H:%M:%S %Z %Y}",
        f"{local:%d/%b/%Y:%H:%M:%S %z}",
        f"{wall} GMT-{-local.utcoffset() // dt.timedelta(hours=1)}",
        f"{wall:%A, %B %d, %Y at %I:%M}\u202f{meridiem[0].lower()}.m.",
        instant.astimezone(ZoneInfo("Asia/Kolkata")).isoformat(timespec="milliseconds"),
    ]
    assert {parse_time(text, "dmy") for text in texts} == {wall}
    columns = [
        pl.Series(texts),
        pl.Series(texts, dtype=pl.Categorical),
        pl.Series([instant]),
        *(pl.Series([text]) for text in texts),
        texts,
    ]
    columns += [pl.Series([wall]).cast(pl.Datetime(unit)) for unit in ("ms", "us", "ns")]
    for column in columns:
        assert set(read_times(column, "dmy").tolist()) == {wall}


@given(
    st.from_regex(
        r"((0000|24|1970|2024|2024|2150)-[01][0-9]-[0-3][0-9][T ]|[0-3]?[0-9]/[0-3]?[0-9]/2024 )"
        r"[0-2][0-9]:[0-6]0(:[056]0(\.5)?)?(| PM|Z| UTC|-05|\+05:30)",
        fullmatch=True,
    ),
    st.sampled_from(["dmy", "mdy"]),
    st.sampled_from([None, "wall-clock", "utc"]),
)
@settings(max_examples=400)
@example("2150-07-01T12:00Z", "dmy", None)
def test_fast_paths_agree_with_general_parser(text, order, times):
    expected = parse_time(
        text.replace(" ", "  ").replace("T0", "t0").replace("T1", "t1"), order, times
    )
    assert parse_time(text, order, times) == expected
    assert read_times(pl.Series([text]), order, times).tolist() == [expected]


@pytest.mark.parametrize("label", ["Z", " UTC", "+00:00", "+01"])
def test_times_option_overrides_time_zone(label):
    naive_time = dt.datetime(2024, 7, 1, 12)
    zoned_columns = [
        pl.Series([f"{naive_time}{label}"]),
        pl.Series([naive_time.replace(tzinfo=dt.UTC)]),
    ]
    for column in zoned_columns:
        assert read_times(column, times="wall-clock").tolist() == [naive_time]
        assert read_times(column, times="utc") == read_times(column)
    for column in (pl.Series([str(naive_time)]), pl.Series([naive_time]), [naive_time]):
        assert read_times(column, times="utc").tolist() == [dt.datetime(2024, 7, 1, 8)]


NOON = dt.datetime(2024, 1, 1, 12)
TLC_NAMES = ["pickup_datetime", "tpep_pickup_datetime", "Trip_Pickup_DateTime", "dropoff_datetime"]


def make_zoned_columns(*labels, zones):
    texts = [[f"{NOON}{label}"] for label in labels]
    timestamps = [[NOON.replace(tzinfo=ZoneInfo(zone))] for zone in zones]
    return [*texts, *timestamps, *map(pl.Series, texts + timestamps)]


@pytest.mark.parametrize("name", TLC_NAMES)
def test_utc_label_on_tlc_column_requires_times_option(name):
    labels = "Z", " UTC", " gmt", "+00", "+0000", ".000-00:00", "Z[UTC]", " Etc/UTC"
    labels += " +0000 UTC", " +0000 +0000", " GMT+0000 (Coordinated Universal Time)"
    for column in make_zoned_columns(
        *labels, zones=["UTC", "Etc/UTC", "GMT", "Etc/GMT+0", "Etc/Greenwich"]
    ):
        with pytest.raises(BadFile, match=f"{name} is labelled UTC.*--times wall-clock"):
            read_times(column, name=name)
        assert read_times(column, times="wall-clock", name=name).tolist() == [NOON]
        assert read_times(column, times="utc", name=name).tolist() == [NOON.replace(hour=7)]
        assert read_times(column).tolist() == [NOON.replace(hour=7)]
    with pytest.raises(BadFile, match="--times"):
        read_times(pl.Series([], dtype=pl.Datetime("us", "UTC")), name=name)


def test_non_utc_label_on_tlc_column_is_converted():
    labels = "", " EST", "-05:00", "+00:30", " UTC+01:00", " America/La_Paz"
    for column in make_zoned_columns(*labels, zones=["America/New_York", "Europe/London"]):
        assert read_times(column, name="pickup_datetime") == read_times(column)


@pytest.mark.parametrize("text", ["2024-02-29T24:00:00", "2024-02-29 24:00", "2/29/2024 24:00:00"])
def test_hour_24_is_next_midnight(text):
    assert read_times(pl.Series([text])).tolist() == [parse_time(text)] == [dt.datetime(2024, 3, 1)]


@pytest.mark.parametrize(
    ("texts", "order", "month"),
    [
        (["03/04/2024 8:30:00 AM"], None, 3),  # the TLC's format
        (["03/04/2024 8:30:00\u202fAM"], None, 3),
        (["03/04/2024\u00a08:30:00\u00a0AM"], None, 3),
        (["03/04/2024 8:30:00 AM"], "dmy", 4),
        (["03/04/2024 8:30:00 AM", "13/04/2024 8:30:00 AM"], None, 4),
        (["3/4/24 8:30 am", "13/4/24 5:45 pm"], None, 4),
        (["3/4/24 8:30 am", "4/13/24 5:45 pm"], None, 3),
    ],
)
def test_tlc_format_defaults_to_month_first_unless_order_is_known(texts, order, month):
    for column in (texts, pl.Series(texts)):
        times = read_times(column, order).tolist()
        assert times[0].month == month
        assert all(times)


def test_ambiguous_date_with_am_pm_requires_date_order():
    with pytest.raises(BadFile, match="--date-order"):
        read_times(pl.Series(["3/4/24 8:30 am"]))


@pytest.mark.parametrize("year", [1, 1601, 1753, 1899, 1900, 1969, 1970, 1980, 9999])
def test_null_sentinel_year_is_invalid(year):
    time = dt.datetime(year, 1, 1)
    for value in (time, time.isoformat(), time.replace(tzinfo=dt.UTC), f"{time.isoformat()}Z"):
        assert parse_time(value) is None
        assert np.isnat(read_times(pl.Series([value]))[0])


@pytest.mark.parametrize("text", ["2024-03-10T02:30:00", "2024-11-03T01:30:00"])
def test_dst_gap_and_overlap_are_read_as_wall_clock(text):
    assert read_times(pl.Series([text]))[0] == np.datetime64(text)


@pytest.mark.parametrize(
    "text",
    [
        "2024-02-30T08:30:00",
        "24-02-14T08:30:00",
        "2024-02-14",
        "2024-02-14T24:00:01",
        "2024-02-14 24:30",
        "1/1/70 0:00",
        "12/30/99 0:00",
        "03/25/2017 13:55:43 PM",
        "2024-02-14 08:30 Mars/Olympus",
        "2024-02-14 08:30 CET",
        "2024-02-14 8",
        "Thu Feb 14 2024 08:30:00",
        "tomorrow 6pm",
        "0001-01-01T00:00:00Z",
    ],
)
def test_invalid_time_text_gives_nat(text):
    assert np.isnat(read_times(pl.Series([text]))[0])


def test_iso_fast_path_is_exact_for_every_day_in_range():
    days = np.arange("1990", "2200", dtype="datetime64[D]")
    times = days + np.random.default_rng(0).integers(86_400, size=len(days)).astype("m8[s]")
    text = pl.Series(np.datetime_as_string(times)).scatter(0, None)
    times[0] = np.datetime64("NaT")
    for column in (text, text.str.replace("T", " ")):
        np.testing.assert_array_equal(parse_iso_times(column), times)


@pytest.mark.parametrize("valid", ["2023-02-28T23:59:59", "1990-01-01T00:00:00"])
def test_iso_fast_path_agrees_with_general_parser_on_any_changed_character(valid):
    for index in range(len(valid)):
        for character in "0123456789:/-T ":
            text = valid[:index] + character + valid[index + 1 :]
            times = parse_iso_times(pl.Series([valid, text]))
            assert times is None or times[1].item() == parse_time(text), text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("6pm", "2024-03-09 18:00"),
        ("8:15 A.M.", "2024-03-10 08:15"),
        ("noon", "2024-03-09 12:00"),
        ("12am", "2024-03-10 00:00"),
        ("today 9:00", "2024-03-09 09:00"),
        ("Tomorrow at 6\u202fPM", "2024-03-10 18:00"),
        ("6pm tomorrow", "2024-03-10 18:00"),
        *((text, None) for text in ("6", "13pm", "25:00", "tomorrow", "today 6pm tomorrow")),
    ],
)
def test_relative_time_is_resolved_against_now(text, expected):
    time = parse_relative_time(text, dt.datetime(2024, 3, 9, 12, tzinfo=NEW_YORK))
    assert (time and f"{time:%Y-%m-%d %H:%M}") == expected

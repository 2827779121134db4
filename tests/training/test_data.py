import datetime as dt

import numpy as np
import polars as pl
import pytest

from helpers import make_tlc_trips
from taxi_eta.domain.days import FIRST_DAY, to_day_number
from taxi_eta.system.errors import BadFile
from taxi_eta_train.data import tlc
from taxi_eta_train.data.calendar import CALENDAR_EVENTS, HOLIDAYS, get_calendar
from taxi_eta_train.data.cleaning import load_trip_dataset
from taxi_eta_train.data.dataset import DAY
from taxi_eta_train.data.sampling import DataConfig, assign_day_folds, build_training_window

YEAR = DAY.cast(pl.Date).dt.year()


def build_window(dataset, **options):
    return build_training_window(dataset, dt.date.max, DataConfig(rows=1, folds=3, **options))


def test_trip_weight_depends_on_age_and_fleet(make_dataset):
    days = [make_tlc_trips(200, f"{year}-03-01", 3) for year in (2019, 2023)]
    dataset = make_dataset(*days, make_tlc_trips(200, "2023-03-01", 3, prefix="lpep"))
    sample = build_window(dataset, half_life_years=2, fleet_weights={"green": 0.4}).sample(10**6, 0)
    weights = sample.group_by("fleet", YEAR).agg(pl.mean("weight")).sort("fleet", "day")["weight"]
    assert weights.to_list() == pytest.approx([0.25, 1, 0.4], abs=0.01)


def test_sample_keeps_a_sparse_year_beside_a_dense_one(make_dataset):
    dataset = make_dataset(
        make_tlc_trips(300, "2022-12-01", 10), make_tlc_trips(30_000, "2023-12-01", 10)
    )
    sample = build_window(dataset).sample(2_000, seed=0)
    assert len(sample) == pytest.approx(2_000, rel=0.1)
    assert len(sample.filter(YEAR == 2022)) == 300


@pytest.mark.parametrize("half_life", [1, 4])
def test_half_life_applies_to_subsampled_days(make_dataset, half_life):
    dataset = make_dataset(
        make_tlc_trips(30_000, "2019-02-01", 10), make_tlc_trips(10_000, "2023-02-01", 10)
    )
    sample = build_window(dataset, half_life_years=half_life).sample(4_000, seed=0)
    early, late = (sample.filter(year == YEAR)["weight"].sum() for year in (2019, 2023))
    assert early / late == pytest.approx(0.5 ** (4 / half_life), rel=0.15)


def test_early_years_are_discounted_for_frequent_pairs_only(make_dataset):
    old, new = make_tlc_trips(5_000, "2020-02-01", 10), make_tlc_trips(5_000, "2023-02-01", 10)
    frequent = [trips.with_columns(PULocationID=48, DOLocationID=79) for trips in (old, new)]
    rare = [trips.head(20).with_columns(PULocationID=48, DOLocationID=236) for trips in (old, new)]
    trips = pl.concat(build_window(make_dataset(*frequent, *rare)).iter_weighted_chunks()).filter(
        YEAR == 2020
    )
    frequent_weight, rare_weight = (
        trips.group_by("pair").agg(pl.mean("weight")).sort("pair")["weight"]
    )
    assert frequent_weight < 0.1 < 0.9 < rare_weight


def test_passenger_count_is_parsed_as_in_scoring(make_dataset):
    trips = make_tlc_trips(5).with_columns(passenger_count=pl.Series([-1.0, 2.5, None, 3, 0]))
    assert make_dataset(trips).scan().collect()["passengers"].to_list() == [1, 1, 1, 3, 0]


def test_wrong_duration_unit_raises_with_the_cause(make_dataset):
    tenths = make_tlc_trips(500).with_columns(pl.nth(0) + (pl.nth(1) - pl.nth(0)) * 10)
    trips = make_tlc_trips(500).with_columns(tpep_dropoff_datetime=tenths[:, 0])
    with pytest.raises(BadFile, match="tenths of a second"):
        make_dataset(trips)


def test_pandemic_and_other_fleets_are_excluded_unless_nothing_remains(make_dataset):
    pandemic, green = make_tlc_trips(200, "2020-04-01"), make_tlc_trips(300, prefix="lpep")
    for frames, fleets in (
        ((pandemic, green, make_tlc_trips(400)), {"yellow": 400}),
        ((pandemic,), {"yellow": 200}),
        ((green,), {"green": 300}),
    ):
        assert (
            build_window(make_dataset(*frames), leave_out_pandemic=True).summarize()["fleets"]
            == fleets
        )


def test_stratified_folds_balance_holidays():
    rows = np.arange(730) + to_day_number(dt.date(2022, 1, 1)) - FIRST_DAY
    folds = assign_day_folds(rows.repeat(2), 5, stratify=True, seed=0)[rows]
    holidays = get_calendar()["major_holiday"].to_numpy()[rows] == 1
    assert np.ptp(np.bincount(folds[holidays], minlength=5)) <= 1
    assert np.ptp(np.bincount(folds)) <= 1


def test_cached_file_repeats_its_warning(tmp_path, capsys):
    path = tmp_path / "trips.csv"
    path.write_text(
        "pickup_zone,dropoff_zone,requested_at,duration_seconds\n"
        "1,2,2023-02-14 08:30,600\n1,2,2023-02-14 08:30,n/a\n"
    )
    for _ in range(2):
        assert load_trip_dataset([path], tmp_path / "work").count() == 1
        assert "1 of 2 rows are bad" in capsys.readouterr().err


def test_download_list_excludes_the_pandemic():
    months = tlc.list_months_by_priority()
    assert months[0] == "trip-data/yellow_tripdata_2023-12.parquet"
    assert len(set(months)) == len(months)
    assert not [name for name in months if "2020-04" <= name[-15:-8] <= "2021-05"]
    assert sum("yellow" in name for name in months) == 13 * 12 - 14


def test_download_list_prioritizes_decembers_and_respects_the_last_day():
    months = [name[-15:-8] for name in tlc.list_months_by_priority() if "yellow" in name]
    assert months.index("2011-12") < months.index("2022-10")
    assert max(months) == "2023-12"
    assert "2024-06" in tlc.list_months_by_priority(dt.date(2024, 6, 30))[0]


@pytest.mark.parametrize(
    ("date", "expected"),
    [
        ("2024-12-25", {"holiday": HOLIDAYS.index("Christmas Day") + 1, "profile": 7}),
        ("2024-12-24", {"holiday_eve": 1, "christmas_day": -1, "christmas_week": 0}),
        ("2024-12-22", {"christmas_week": -1, "weekday": 6, "days_until_holiday": 3}),
        ("2024-12-19", {"occasion": CALENDAR_EVENTS.index("the Christmas weeks")}),
        ("2024-07-05", {"bridge_day": 1, "days_since_holiday": 1}),
        ("2027-07-05", {"major_holiday": 1}),  # observed
        ("2027-12-24", {"major_holiday": 1, "profile": 7}),  # for a Saturday's Christmas
        ("2021-12-31", {"major_holiday": 1, "occasion": CALENDAR_EVENTS.index("New Year's Eve")}),
        ("2015-09-28", {"assembly_week": 1}),
        ("2015-09-22", {"assembly_week": 0}),
        ("2024-11-03", {"occasion": CALENDAR_EVENTS.index("the marathon")}),
        ("2024-04-22", {"spring_recess": 1}),
        ("2024-04-02", {"spring_recess": 0}),
        ("2061-01-17", {"occasion": CALENDAR_EVENTS.index("Martin Luther King Jr. Day")}),
        ("2024-02-14", {"holiday": 0, "day_type": 0, "occasion": 0}),
    ],
)
def test_calendar_columns(date, expected):
    row = get_calendar().row(to_day_number(dt.date.fromisoformat(date)) - FIRST_DAY, named=True)
    assert {name: row[name] for name in expected} == expected

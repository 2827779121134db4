import datetime as dt
import json
import re
import shlex
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from helpers import make_random_requests, make_tlc_trips, write_parquet
from synthetic_trips import AIRPORT, DATE, generate_trips
from taxi_eta import BadFile, Scorer
from taxi_eta.bundle.locations import get_shipped_bundle_directory
from taxi_eta.evaluation import metrics as metrics_module
from taxi_eta.evaluation.drift import describe_update_gain
from taxi_eta.evaluation.metrics import grade_files
from taxi_eta.evaluation.report import render_report
from taxi_eta.updating.validation import HoldoutMetrics, HoldoutResult

SECONDS, PREDICTION = pl.col("duration_seconds"), pl.col("typical")
AGAINST_SHIPPED = f"--against={get_shipped_bundle_directory()}"


@pytest.fixture(autouse=True)
def time_few_requests(monkeypatch):
    monkeypatch.setattr(metrics_module, "_TIMED_REQUEST_COUNT", 5)


@pytest.fixture
def grade_json(taxi_eta):
    def grade_json(*arguments, status=0):
        return json.loads(taxi_eta("grade", *arguments, "--json", status=status).stdout)

    return grade_json


@pytest.fixture
def grade_verdict(taxi_eta):
    def grade_verdict(*arguments, status=0):
        """Return the first line of `grade --check`."""
        return taxi_eta("grade", *arguments, "--check", status=status).stdout.splitlines()[0]

    return grade_verdict


def write_trips(trips, name="trips.parquet"):
    return write_parquet(trips, Path(name))


def make_factor(condition, factor):
    return pl.when(condition).then(factor).otherwise(1)


def test_streamed_metrics_equal_those_of_all_trips_at_once(grade_json, scorer):
    trips = make_tlc_trips(900, start="2024-03-01")
    # The second file has earlier days than the first, and the third later ones.
    files = (write_trips(trips[row : row + 300], f"{row}.parquet") for row in (300, 0, 600))
    metrics = grade_json(*files)
    pickup_time = trips["tpep_pickup_datetime"]
    actual = (trips["tpep_dropoff_datetime"] - pickup_time).dt.total_seconds()
    prediction, p10, p90 = scorer.predict_frame(trips, intervals=True)
    error = prediction - actual
    assert metrics["models"][0] == pytest.approx(
        {
            "name": "blend",
            "mae": error.abs().mean(),
            "mae_standard_error": error.abs().std() / 30,
            "bias": error.mean(),
            "bias_standard_error": error.std() / 30,
        }
    )
    assert metrics["coverage"] == pytest.approx(actual.is_between(p10, p90).mean())
    assert metrics["interval_width"] == pytest.approx((p90 - p10).mean())
    median = np.median(np.log(prediction / actual))
    assert metrics["verdict"]["median_log_error"] == pytest.approx(median, abs=0.004)
    assert f"its mean error is {error.mean():+z.0f} s." in metrics["verdict"]["text"]
    expected_bias = error.filter(pickup_time.dt.hour() == 8).mean()
    assert metrics["by_hour"][8]["bias"] == pytest.approx(expected_bias)
    expected_days = trips.group_by(day=pickup_time.dt.to_string("%F")).len().sort("day").rows()
    assert [(day["segment"], day["trips"]) for day in metrics["by_day"]] == expected_days
    for key in (key for key in metrics if key.startswith("by_")):
        assert sum(segment["trips"] for segment in metrics[key]) == 900


def test_json_has_the_documented_keys(grade_json, scorer):
    log = write_trips(generate_trips(scorer, 600).with_columns(eta=PREDICTION * 100))
    metrics = grade_json(log, "--predictions=eta", AGAINST_SHIPPED)
    trial = metrics["verdict"]["trial"]
    segment = "segment trips mean_duration mae bias coverage"
    comparison = "mae difference low high resampled is_clearly_worse"
    top_level = """bundle_id verdict files served_column trips first_day last_day unknown_dates
        inside_training_window overlaps coverage interval_width left_out recipe training updates
        models error_correlation by_pair_frequency by_trip_minutes by_hour by_day by_pickup_zone
        worst_routes predicted_against_actual learning_curves curves_are_of_teachers
        is_challenge_data latency_ms batch_seconds bundle_megabytes served against
        calls_for_action"""
    route = f"{segment} pickup_zone dropoff_zone total_error share_of_error excess_error"
    for document, expected_keys in [
        (metrics, top_level),
        (metrics["verdict"], "status text median_log_error off trial"),
        (trial, "first_day n_days n_trips before after change"),
        (trial["before"], "mae median_log_error coverage"),
        (trial["change"], "mean low high"),
        (metrics["served"], f"{comparison} failed_days"),
        (metrics["served"]["failed_days"][0], "day trips served_mae bundle_mae"),
        (metrics["against"], f"{comparison} bundle_id inside_training_window overlaps"),
        (metrics["by_day"][0], segment),
        (metrics["worst_routes"][0], route),
        (metrics["latency_ms"], "median p99 slowest"),
    ]:
        assert set(document) == set(expected_keys.split())


@pytest.mark.parametrize("seed", range(3))
def test_unchanged_traffic_passes_the_check(taxi_eta, scorer, seed):
    text = taxi_eta(
        "grade", write_trips(generate_trips(scorer, 3_000, seed=seed)), "--check"
    ).stdout
    assert text.splitlines()[0].endswith("would bring no clear gain. Nothing to do.")
    assert "taxi-eta update" not in text


@pytest.mark.parametrize(("factor", "status"), [(1, "holds"), (0.95, "drifted")])
def test_one_week_is_enough_to_detect_a_small_drift(grade_json, scorer, factor, status):
    verdict = grade_json(write_trips(generate_trips(scorer, n_days=7, duration_factor=factor)))[
        "verdict"
    ]
    assert abs(verdict["median_log_error"]) < 0.06
    assert verdict["status"] == status


def test_one_slow_day_is_not_drift(grade_verdict, scorer):
    trips = generate_trips(scorer, duration_factor=make_factor(dt.date(2024, 3, 6) == DATE, 1.4))
    assert "taxi-eta update" not in grade_verdict(write_trips(trips))


def test_faster_trips_are_drift_and_the_suggested_command_removes_it(
    taxi_eta, grade_verdict, scorer
):
    trips = generate_trips(scorer, 3_000, duration_factor=0.8)
    arguments = write_trips(trips, "my trips.parquet"), "--date-order", "dmy"
    text = taxi_eta("grade", *arguments).stdout
    assert re.match(
        r"The bundle's median error is \+2\d%, and its mean error is \+\d+ s\. An", text
    )
    verdict = grade_verdict(*arguments, status=4)
    assert verdict.endswith("--date-order=dmy")
    taxi_eta(*shlex.split(verdict.partition("Run: taxi-eta")[2]))
    verdict = grade_verdict(*arguments, "--artifacts=prod")
    assert "already been updated with these trips. Nothing to do." in verdict
    later_trips = write_trips(generate_trips(scorer, 3_000, "2024-04-08", duration_factor=0.8))
    grade_verdict(later_trips, "--artifacts=prod")


def test_drift_is_found_in_a_month_before_the_first_update(taxi_eta, grade_json, scorer):
    taxi_eta("update", write_trips(generate_trips(scorer, 5, "2024-06-03", 3)), "--out=prod")
    earlier_trips = write_trips(generate_trips(scorer, 3_000, "2024-04-08", duration_factor=0.85))
    metrics = grade_json(earlier_trips, "--artifacts=prod", "--check", status=4)
    assert metrics["verdict"]["status"] == "drifted"


def test_no_update_is_advised_for_days_that_it_would_skip(grade_verdict, scorer):
    christmas = write_trips(generate_trips(scorer, 3_000, "2024-12-20", 11, duration_factor=0.8))
    assert re.search(r"median error is \+2\d%.* the Christmas weeks.$", grade_verdict(christmas))


@pytest.mark.parametrize("start", ["2024-02-26", "2022-03-01", "2020-04-01"])
@pytest.mark.parametrize(
    ("wrong_seconds", "cause"),
    [
        (SECONDS / 60, "in minutes"),
        (SECONDS * 10, "in tenths"),
        (SECONDS + 3_600, "an hour too long"),
    ],
)
def test_wrong_durations_are_faulty_on_any_date(grade_verdict, scorer, start, wrong_seconds, cause):
    trips = write_trips(generate_trips(scorer, 2_000, start).with_columns(wrong_seconds))
    verdict = grade_verdict(trips, status=4)
    assert verdict.startswith("Fix these trips")
    assert cause in verdict
    assert "taxi-eta update" not in verdict


def test_wrong_durations_on_one_day_are_faulty(grade_verdict, scorer):
    trips = generate_trips(scorer, 2_000, "2022-03-01", 28)
    trips = trips.with_columns(SECONDS + 3_600 * (dt.date(2022, 3, 9) == DATE))
    assert re.search(
        "on 2022-03-09, .* an hour too long", grade_verdict(write_trips(trips), status=4)
    )


def test_one_file_in_milliseconds_is_faulty(grade_verdict, scorer):
    valid = write_trips(generate_trips(scorer, 500), "a.parquet")
    wrong = write_trips(
        generate_trips(scorer, 200, "2024-04-08", duration_factor=1_000), "b.parquet"
    )
    assert "in b.parquet, 200 of 200 rows" in grade_verdict(valid, wrong, status=4)


def test_update_that_would_be_refused_is_not_advised(grade_json, scorer):
    trips = generate_trips(scorer, duration_factor=make_factor(dt.date(2024, 3, 13) > DATE, 1.3))
    verdict = grade_json(write_trips(trips), "--check")["verdict"]
    assert verdict["status"] == "unknown"
    assert "would be refused" in verdict["text"]


@pytest.mark.parametrize(("factor", "status"), [(0.96, "drifted"), (1.06, "unknown")])
def test_noisy_holdout_does_not_pass_a_large_median_error(grade_json, scorer, factor, status):
    is_unusual = DATE.is_in([dt.date(2024, 3, 14), dt.date(2024, 3, 16)])
    trips = generate_trips(scorer, duration_factor=pl.when(is_unusual).then(factor).otherwise(0.85))
    verdict = grade_json(write_trips(trips))["verdict"]
    assert verdict["trial"]["change"]["high"] > 0
    assert verdict["status"] == status


def test_verdict_names_the_region_with_the_outlying_error(grade_json, scorer):
    trips = generate_trips(scorer, duration_factor=make_factor(AIRPORT, 1.25))
    verdict = grade_json(write_trips(trips), "--check", status=4)["verdict"]
    assert verdict["off"] == {"Airports": pytest.approx(-np.log(1.25), abs=0.03)}
    assert re.search(r"\(Airports: -\d\d%\)", verdict["text"])


def test_low_interval_coverage_is_drift(grade_json, scorer):
    trips = write_trips(generate_trips(scorer, noise_scale=1.4))
    verdict = grade_json(trips, "--check", status=4)["verdict"]
    assert "raise the coverage of p10 to p90" in verdict["text"]
    assert not verdict["off"]


@pytest.mark.parametrize(
    ("trip_count", "expected"),
    [(100, ""), (1_000, "raise the coverage of p10 to p90 from 70% to 80%")],
)
def test_low_coverage_must_exceed_sampling_noise(trip_count, expected):
    before, after = HoldoutMetrics(200, 0, coverage=0.7), HoldoutMetrics(200, 0, coverage=0.8)
    holdout = HoldoutResult(0, 7, trip_count, before, after, None)
    assert describe_update_gain(holdout, has_clear_gain=False, median_log_error=0) == expected


def test_one_training_trip_gives_no_verdict_and_an_in_sample_warning(taxi_eta):
    trip = write_trips(make_tlc_trips(1, start="2022-03-01"))
    text = taxi_eta("grade", trip, "--report=report.html", AGAINST_SHIPPED).stdout
    assert "needs more trips or more days" in text.splitlines()[0]
    assert "inside the bundle's training window" in text
    assert "optimistic" in text
    assert "Infinity" not in taxi_eta("grade", trip, AGAINST_SHIPPED, "--json").stdout


def test_pandemic_trips_get_a_date_warning_and_no_in_sample_warning(taxi_eta, scorer):
    trips = write_trips(generate_trips(scorer, 300, "2020-04-01", duration_factor=0.6))
    text = taxi_eta("grade", trips, "--check").stdout
    assert "in the pandemic" in text
    assert "optimistic" not in text


def test_comparison_warns_of_either_bundles_update_window(taxi_eta, grade_json, scorer):
    update_trips = write_trips(generate_trips(scorer, 2_000, duration_factor=0.9))
    taxi_eta("update", update_trips, "--out=new")
    text = taxi_eta("grade", update_trips, "--against=new").stdout
    assert "inside the other bundle's update window (2024-02-26 to 2024-03-17)" in text
    text = taxi_eta("grade", update_trips, "--artifacts=new", AGAINST_SHIPPED).stdout
    assert "inside the bundle's update window" in text
    assert f"s better than bundle {scorer.bundle.id}" in text
    later_trips = write_trips(generate_trips(scorer, 500, start="2024-04-08"), "later.parquet")
    metrics = grade_json(later_trips, "--against=new")
    assert metrics["overlaps"] == metrics["against"]["overlaps"] == []


def test_worse_bundle_fails_the_check_given_several_days(
    taxi_eta, grade_json, grade_verdict, scorer
):
    taxi_eta("update", write_trips(generate_trips(scorer, duration_factor=0.85)), "--out=new")
    christmas = write_trips(generate_trips(scorer, 3_000, "2024-12-20", 11, duration_factor=0.85))
    metrics = grade_json(christmas, "--against=new", "--check", status=4)
    against = metrics["against"]
    assert metrics["verdict"]["status"] != "drifted"
    assert 0 < against["low"] < against["difference"] < against["high"]
    assert "or roll back to it" in grade_verdict(christmas, "--against=new", status=4)
    grade_verdict(christmas, "--artifacts=new", AGAINST_SHIPPED)
    assert grade_json(christmas, AGAINST_SHIPPED, "--check")["against"]["difference"] == 0

    one_day = write_trips(generate_trips(scorer, 3_000, "2024-12-21", 1, duration_factor=0.85))
    assert grade_json(one_day, "--against=new", "--check")["against"]["low"] > 0


@pytest.mark.parametrize("day_count", [1, 2, 21])
def test_shuffled_log_fails_and_rounded_log_passes(taxi_eta, scorer, day_count):
    is_shuffled = pl.int_range(pl.len()) % 4 == 0
    log = generate_trips(scorer, 20_000, n_days=day_count).with_columns(
        shuffled=pl.when(is_shuffled).then(PREDICTION.shuffle(0)).otherwise(PREDICTION),
        rounded=(PREDICTION / 60).round() * 60,
    )
    path = write_trips(log)
    text = taxi_eta("grade", path, "--predictions=shuffled", "--check", status=4).stdout
    assert text.startswith("The served predictions are clearly worse")
    assert "taxi-eta update" not in text
    taxi_eta("grade", path, "--predictions=rounded", "--check")


@pytest.mark.parametrize(
    ("days", "factor"), [([8, 9, 10], 1_000), ([6], 1 / 60), ([6], 2)], ids=["ms", "min", "double"]
)
def test_log_with_a_few_wrong_days_fails_and_names_them(grade_json, scorer, days, factor):
    dates = [dt.date(2024, 3, day) for day in days]
    log = generate_trips(scorer, 1_000, n_days=14)
    log = log.with_columns(eta=PREDICTION * make_factor(DATE.is_in(dates), factor))
    served = grade_json(write_trips(log), "--predictions=eta", "--check", status=4)["served"]
    assert [day["day"] for day in served["failed_days"]] == list(map(str, dates))
    assert served["low"] < 0  # the interval over all days misses it


def test_one_row_in_milliseconds_fails_its_day(grade_verdict, scorer):
    log = generate_trips(scorer, 1_000)
    log = log.with_columns(eta=PREDICTION * make_factor(pl.int_range(pl.len()) == 0, 1_000))
    assert "on 2024-02-26." in grade_verdict(write_trips(log), "--predictions=eta", status=4)


@pytest.mark.parametrize("trip_count", [20, 2_000])
def test_noisy_predictions_of_similar_accuracy_fail_no_day(grade_json, scorer, trip_count):
    noise = np.random.default_rng(0).lognormal(0, 0.05, trip_count)
    log = generate_trips(scorer, trip_count).with_columns(eta=PREDICTION * pl.Series(noise))
    assert grade_json(write_trips(log), "--predictions=eta")["served"]["failed_days"] == []


def test_members_are_reported_only_if_they_are_independent(grade_json, scorer):
    trips = write_trips(make_tlc_trips(300, "2024-03-01"))
    metrics = grade_json(trips, "--report=report.html")
    assert [model["name"] for model in metrics["models"]] == ["blend", "pair median", "city median"]
    assert metrics["error_correlation"] == {}
    curve_titles = re.findall("<h2>Learning curve: (.*?)</h2>", Path("report.html").read_text())
    assert curve_titles == [*scorer.bundle.manifest["validation"]["curves"]] != []
    assert "Correlation" not in Path("report.html").read_text()

    independent = Scorer()
    independent.predictor.members_are_independent = True
    metrics, _ = grade_files(independent, [trips])
    assert [model["name"] for model in metrics["models"][1:-2]] == [*scorer.predictor.members]
    assert metrics["error_correlation"]["embedding"]["embedding"] == pytest.approx(1)
    assert "Correlation" in render_report(metrics, scorer.zones)


def test_served_column_is_graded_instead_of_the_bundle(grade_json, scorer):
    log = generate_trips(scorer, 2_000).with_columns(eta=PREDICTION * 1.3)
    log = log.filter(SECONDS.is_between(30, 10_800))
    served, blend = grade_json(write_trips(log), "--predictions=eta", "--check", status=4)[
        "models"
    ][:2]
    assert served["mae"] == pytest.approx((log["eta"] - log["duration_seconds"]).abs().mean())
    assert served["mae"] > blend["mae"] == grade_json("trips.parquet")["models"][0]["mae"]
    with pytest.raises(BadFile, match="guess"):
        grade_json("trips.parquet", "--predictions=guess")


def test_worst_routes_are_ranked_by_excess_error(grade_json, scorer):
    # Zone 236 has the most total error, and zone 138 the highest MAE. The overall MAE is 200 s.
    dropoff_zones, trip_counts, errors = [132, 138, 236], [5, 1, 112], [1_000, 1_800, 150]
    trips = generate_trips(scorer, sum(trip_counts)).with_columns(
        pickup_zone=pl.lit(161), dropoff_zone=np.repeat(dropoff_zones, trip_counts)
    )
    prediction = scorer.predict_frame(trips)["prediction"]
    trips = trips.with_columns(
        duration_seconds=prediction + pl.Series(np.repeat(errors, trip_counts))
    )
    routes = grade_json(write_trips(trips))["worst_routes"]
    assert [route["dropoff_zone"] for route in routes] == dropoff_zones
    assert [route["excess_error"] for route in routes] == pytest.approx([4e3, 1.6e3, -5.6e3], abs=1)
    assert routes[-1]["share_of_error"] == pytest.approx(16_800 / 23_600, abs=1e-4)


@pytest.mark.parametrize(("start", "is_dev"), [("2023-12-18", True), ("2024-03-01", False)])
def test_report_is_self_contained_and_has_limits_only_for_dev(taxi_eta, scorer, start, is_dev):
    trips = write_trips(make_tlc_trips(300, start, n_days=14), "<b>.parquet")
    text = taxi_eta("grade", trips, "--report=report.html").stdout
    page = Path("report.html").read_text()
    assert ("200 ms" in text) == ("200 ms" in page) == is_dev
    assert scorer.bundle.id in page
    assert "&lt;b&gt;.parquet" in page
    assert "<b>.parquet" not in page
    assert "http" not in page.replace("http-equiv", "")
    taxi_eta("grade", trips, "--report=report.html")  # an earlier report is replaced


def test_file_without_durations_is_rejected(taxi_eta):
    with pytest.raises(BadFile, match="duration_seconds"):
        taxi_eta("grade", write_trips(make_random_requests(5)))


def test_dev_passes_the_check(grade_verdict, real_trips):
    assert "Nothing to do" in grade_verdict(real_trips / "samples/dev.parquet")

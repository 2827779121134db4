import math

import numpy as np
import pytest
from scipy import stats

from taxi_eta.scoring.confidence_interval import (
    _get_t_quantile,
    estimate_mean_ci,
    estimate_mean_ci_from_sums,
)

SIMULATION_COUNT = 2_000  # the standard error of a simulated 5% rate is 0.5%


def simulate_miss_rate(trip_counts, day_std):
    """Return the share of intervals that exclude the true mean of 0. A trip's noise has std 50."""
    random, counts = np.random.default_rng(0), np.array(trip_counts)
    std_of_day_means = np.sqrt(day_std**2 + 50**2 / counts)
    day_means = random.normal(0, std_of_day_means, (SIMULATION_COUNT, len(counts)))
    intervals = (estimate_mean_ci_from_sums(means * counts, counts) for means in day_means)
    return np.mean([not interval.low <= 0 <= interval.high for interval in intervals])


@pytest.mark.parametrize("day_count", [2, 3, 7])
@pytest.mark.parametrize("day_std", [0, 5])
def test_interval_misses_the_true_mean_in_five_percent_of_samples(day_count, day_std):
    assert simulate_miss_rate([1_000] * day_count, day_std) == pytest.approx(0.05, abs=0.012)


@pytest.mark.parametrize(
    "trip_counts",
    [
        [1_000, 50],
        [1_000, 1_000, 20],
        [900, 1_000, 1_100, 1_200, 1_100, 800, 600],
        [5_000] + [50] * 6,
    ],
    ids=str,
)
def test_interval_keeps_its_coverage_when_days_differ_in_size(trip_counts):
    assert simulate_miss_rate(trip_counts, day_std=5) < 0.062


@pytest.mark.parametrize("day_count", [2, 3, 7, 400])
def test_equal_days_give_the_t_interval_of_the_daily_means(day_count):
    day_means = np.random.default_rng(0).normal(5, 10, day_count)
    expected = (day_means.mean(), *stats.ttest_1samp(day_means, 0).confidence_interval())
    # The trips of a day are perfectly correlated, so having 30 of them narrows nothing.
    from_trips = estimate_mean_ci((day_means.repeat(30), np.arange(day_count).repeat(30)))
    from_sums = estimate_mean_ci_from_sums(30 * day_means, np.full(day_count, 30))
    assert from_trips == pytest.approx(from_sums)
    assert from_sums == pytest.approx(expected, abs=0.002 * (expected[2] - expected[1]))


def test_interpolated_t_quantile_matches_scipy():
    for degrees_of_freedom in np.geomspace(1, 1_000, 100):
        expected = stats.t.ppf(0.975, degrees_of_freedom)
        assert 0.999 < _get_t_quantile(degrees_of_freedom) / expected < 1.015


def test_samples_have_equal_weight_whatever_their_trip_counts():
    small = np.full(10, 1.0), np.arange(10) % 5
    large = np.full(1_000, 3.0), np.arange(1_000) % 5
    assert estimate_mean_ci(small, large) == pytest.approx((2, 2, 2))


def test_two_samples_give_half_of_welchs_interval_for_their_sum():
    random = np.random.default_rng(0)
    first, second = random.normal(1, 1, 7), random.normal(3, 4, 14)
    welch = stats.ttest_ind(first, -second, equal_var=False).confidence_interval()
    interval = estimate_mean_ci((first, np.arange(7)), (second, np.arange(14)))
    assert (2 * interval.low, 2 * interval.high) == pytest.approx(welch, abs=0.01)


def test_one_day_gives_an_unbounded_interval():
    assert estimate_mean_ci((np.array([1.0, 3]), np.zeros(2))) == (2, -math.inf, math.inf)

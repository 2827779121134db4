import numpy as np
import pytest

from taxi_eta.domain.areas import AREAS
from taxi_eta.domain.requests import to_pair_index
from taxi_eta_train.data.calendar import CALENDAR_EVENTS
from taxi_eta_train.ensemble.blend import fit_blend
from taxi_eta_train.ensemble.calendar_events import CalendarEventEffect
from taxi_eta_train.ensemble.combining import compute_residuals, fit_event_effects
from taxi_eta_train.ensemble.intervals import calibrate_intervals, fit_intervals
from taxi_eta_train.ensemble.settings import BlendConfig
from taxi_eta_train.runtime.train_loop import predict_in_batches

ASSEMBLY = CALENDAR_EVENTS.index("the UN General Assembly")


def test_stacker_weights_each_member_where_it_is_accurate(examples):
    airport = examples.features[:, examples.get_column_index("airport_route")]
    predictions = examples.seconds + 300 * airport, examples.seconds + 300 * (1 - airport)
    stacked = np.column_stack([examples.features, *predictions])
    fixed, fitted = (
        predict_in_batches(
            fit_blend(examples, stacked, BlendConfig(weights={"a": 3, "b": 1}, stacker=on), 0),
            stacked,
        )
        for on in (False, True)
    )
    np.testing.assert_allclose(
        fixed[:, 0], np.average(predictions, axis=0, weights=[3, 1]), rtol=1e-5
    )
    assert examples.compute_mae(fitted[:, 0]) < 15


def test_calibration_widens_intervals_fitted_on_optimistic_residuals(city_features):
    examples = city_features[2]
    training, validation = examples.get_training_split(20_000), examples.get_validation_split()
    overfitted = np.sqrt(np.exp(training.features[:, -1]) * training.seconds)
    model = fit_intervals(examples.columns, compute_residuals(training, overfitted), 0)
    predicted = np.exp(validation.features[:, -1])
    is_calibration = np.arange(len(validation)) % 2 == 0

    def compute_coverage():
        low, high = (predict_in_batches(model, validation.features) * predicted[:, None]).T
        return np.mean(((low < validation.seconds) & (validation.seconds < high))[~is_calibration])

    assert compute_coverage() < 0.6
    calibration = compute_residuals(validation.take(is_calibration), predicted[is_calibration])
    calibrate_intervals(model, calibration)
    assert compute_coverage() == pytest.approx(0.8, abs=0.035)


@pytest.fixture(scope="module")
def event_trips(city_features):
    """The synthetic city, with each trip of the UN General Assembly repeated 30 times."""
    examples = city_features[2]
    is_assembly = get_column(examples, "occasion_kind") == ASSEMBLY
    return examples.take(np.repeat(np.arange(len(examples)), np.where(is_assembly, 30, 1)))


def get_column(examples, name):
    return examples.features[:, examples.get_column_index(name)].astype(int)


def test_event_effect_is_recovered_only_in_its_area_and_hours(event_trips, geography):
    names = "occasion_kind", "pickup_zone", "dropoff_zone", "minute"
    kind, pickup, dropoff, minute = (get_column(event_trips, name) for name in names)
    assembly = kind == ASSEMBLY
    midtown = geography.areas[to_pair_index(pickup, dropoff)] == AREAS.index("Midtown")
    is_affected = midtown & (minute < 12 * 60) & ((kind == 0) & ~event_trips.held_out | assembly)
    residuals = 0.2 * is_affected + np.random.default_rng(0).normal(0.05, 0.1, len(event_trips))
    effect = CalendarEventEffect(event_trips, residuals, geography.areas)
    recovered = np.log(predict_in_batches(effect, event_trips.features)[:, 0])
    assert recovered[assembly & midtown & (minute < 10 * 60)].mean() == pytest.approx(0.2, abs=0.02)
    assert abs(recovered[assembly & midtown & (minute > 15 * 60)].mean()) < 0.04
    assert abs(recovered[assembly & ~midtown].mean()) < 0.02
    assert np.abs(recovered[(kind > 0) & ~assembly]).mean() < 0.01
    assert not recovered[kind == 0].any()


def test_event_interval_widens_when_one_year_does_not_predict_the_next(event_trips, geography):
    is_assembly = get_column(event_trips, "occasion_kind") == ASSEMBLY
    trips = event_trips.take(is_assembly | event_trips.held_out)
    is_assembly = get_column(trips, "occasion_kind") == ASSEMBLY
    noise = np.random.default_rng(0).normal(0, 0.1, len(trips))
    ordinary = compute_residuals(trips, trips.seconds / np.exp(noise))
    intervals = fit_intervals(trips.columns, ordinary.take(slice(None, None, 4)), 0)

    def fit_width(event_effect):
        predicted = trips.seconds / np.exp(noise + is_assembly * event_effect)
        _, widths = fit_event_effects(trips, predicted, intervals, geography.areas)
        return predict_in_batches(widths, trips.features[is_assembly]).mean()

    is_2017 = trips.day // 365 == 2017 - 1970
    assert fit_width(0.15) == pytest.approx(1, abs=0.06)
    assert fit_width(0.15 * is_2017) > 1.3

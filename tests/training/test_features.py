import numpy as np
import polars as pl
import pytest

from helpers import make_tlc_trips
from taxi_eta import BadBundle
from taxi_eta.domain.requests import to_pair_index
from taxi_eta.model.features import Featurizer


@pytest.mark.parametrize(
    ("recipe", "column"), [("members", "effect_pair"), ("reference", "pair_mean")]
)
def test_pair_features_exclude_the_rows_own_fold(make_dataset, run_feature_stages, recipe, column):
    trips = make_tlc_trips(3_000)
    day = (trips[:, 0] - pl.Series([4 * 3600]).cast(pl.Duration("ms")) * 1000).dt.ordinal_day()
    is_slowed = (day == 20) & (trips["PULocationID"] == 48)
    slowed = trips.with_columns(pl.nth(1) + pl.duration(minutes=20 * is_slowed.cast(int)))
    before, after = (
        run_feature_stages(make_dataset(frame), recipe=recipe)[2] for frame in (trips, slowed)
    )
    index = before.get_column_index(column)
    change = np.abs(after.features[:, index] / before.features[:, index].clip(1e-9) - 1)
    same_pairs = trips["PULocationID"].to_numpy() == 48
    other_folds = before.fold != before.fold[is_slowed.to_numpy()][0]
    assert change[is_slowed].mean() < 0.15 * change[same_pairs & other_folds].mean()


def test_held_out_days_are_disjoint_from_training_days(examples):
    validation = examples.get_validation_split()
    assert len(validation) > 0.2 * len(examples)
    for training in (examples.get_training_split(), examples.get_training_split(max_rows=500)):
        assert not set(training.day) & set(validation.day)


def test_subsampling_drops_low_weight_rows_and_preserves_weighted_shares(city_features):
    examples = city_features[2]
    full, subsampled = examples.get_training_split(), examples.get_training_split(max_rows=30_000)
    assert len(subsampled) == pytest.approx(30_000, rel=0.03)
    assert subsampled.main_fleet.mean() > full.main_fleet.mean() + 0.1
    shares = [np.average(part.main_fleet, weights=part.weight) for part in (full, subsampled)]
    assert shares[0] == pytest.approx(shares[1], abs=0.01)


def test_reference_has_24_features_and_shrinks_pair_mean_to_its_zone(
    make_dataset, run_feature_stages
):
    trips = make_tlc_trips(1_000).with_columns(seconds=(pl.nth(1) - pl.nth(0)).dt.total_seconds())
    zone = trips.filter(PULocationID=48)
    pair = zone.filter(DOLocationID=132)["seconds"]
    tables = run_feature_stages(make_dataset(trips), recipe="reference")[1].tables
    row = tables.arrays["pairs"][to_pair_index(48, 132)]
    shrunk = (pair.sum() + 20 * zone["seconds"].mean()) / (len(pair) + 20)
    assert (row["pair_mean"], row["pair_median"]) == pytest.approx((shrunk, pair.median()))
    assert len(tables.columns) == 2 + 24


def test_age_is_set_in_training_and_zero_in_the_bundle(city_features):
    _, tables, examples = city_features
    years = np.expm1(examples.features[:, examples.get_column_index("age")])
    np.testing.assert_allclose(years, (examples.day.max() - examples.day) / 364, atol=0.01)
    assert not tables.tables.arrays["days"]["age"].any()


def test_unknown_or_undeclared_column_raises(city_features):
    _, tables, examples = city_features
    with pytest.raises(ValueError, match="rain"):
        examples.get_column_index("rain")
    columns, arrays, _ = tables.tables
    with pytest.raises(BadBundle, match="declares"):
        Featurizer(arrays, [columns[1], columns[0], *columns[2:]])

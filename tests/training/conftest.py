import datetime as dt

import pytest

from helpers import SMALL_OVERRIDES, TINY_OVERRIDES, make_tlc_trips, write_parquet
from synthetic_city import GREEN_TRIP_COUNT, YELLOW_TRIP_COUNT, generate_city_trips
from taxi_eta_train.baseline.fitting import PretrainedPriors, fit_baseline
from taxi_eta_train.data.cleaning import load_trip_dataset
from taxi_eta_train.data.geography import load_shipped_geography
from taxi_eta_train.data.sampling import build_training_window
from taxi_eta_train.recipe import load_recipe
from taxi_eta_train.runtime import stages
from taxi_eta_train.runtime.cache import Cache
from taxi_eta_train.training import prepare_features, prepare_member_dataset


@pytest.fixture(scope="module", autouse=True)
def run_stages_in_process():
    """Importing torch in a new worker takes longer than a test's training does.

    test_runtime.py and test_commands.py run real workers.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stages, "run_in_subprocesses", lambda jobs: [job() for job in jobs])
        yield


@pytest.fixture(scope="session")
def geography():
    return load_shipped_geography()


@pytest.fixture(scope="session")
def cache_directory(tmp_path_factory):
    """One cache directory, so that tests share the stages that they have in common."""
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="session")
def make_dataset(tmp_path_factory):
    def make_dataset(*frames, extra=()):
        """Return a TripDataset of `frames` and `extra`, which are in the TLC's columns."""
        directory = tmp_path_factory.mktemp("dataset")
        paths = [
            write_parquet(frame, directory / f"{index}.parquet")
            for index, frame in enumerate([*frames, *extra])
        ]
        return load_trip_dataset(paths[: len(frames)], directory, extra=paths[len(frames) :])

    return make_dataset


@pytest.fixture(scope="session")
def make_baseline(geography):
    def make_baseline(dataset, *overrides):
        """Return the baseline alone, which is much faster than all the feature stages."""
        config = load_recipe("members", [*TINY_OVERRIDES, *overrides])
        window = build_training_window(dataset, dt.date.max, config.data)
        priors = PretrainedPriors()
        return fit_baseline(window, geography, config.data, config.features, priors, config.seed)

    return make_baseline


@pytest.fixture(scope="session")
def run_feature_stages(geography, cache_directory):
    def run_feature_stages(dataset, *overrides, recipe="members", pretrained_bundle=None):
        """Return the Baseline, the FeatureTables and the TrainingDataset."""
        config = load_recipe(recipe, [*TINY_OVERRIDES, *overrides])
        window = build_training_window(dataset, dt.date.max, config.data)
        features = prepare_features(
            Cache(cache_directory), window, geography, config, pretrained_bundle
        )
        entries = (
            features.baseline,
            features.tables,
            prepare_member_dataset(Cache(cache_directory), features),
        )
        return [entry.load() for entry in entries]

    return run_feature_stages


@pytest.fixture(scope="session")
def examples(make_dataset, run_feature_stages):
    return run_feature_stages(make_dataset(make_tlc_trips()), "features.recent_pace=true")[2]


@pytest.fixture(scope="session")
def city(make_dataset):
    return make_dataset(
        generate_city_trips(YELLOW_TRIP_COUNT),
        generate_city_trips(GREEN_TRIP_COUNT, green=True, seed=1),
    )


@pytest.fixture(scope="session")
def city_features(city, run_feature_stages):
    return run_feature_stages(city, *SMALL_OVERRIDES)

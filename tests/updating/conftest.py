import polars as pl
import pytest

from synthetic_trips import generate_trips
from taxi_eta import Scorer
from taxi_eta.domain.fleets import FLEETS
from taxi_eta.updating.sampling import SAMPLE_CAPACITY, TripSample
from taxi_eta.updating.update import InputTrips, update_bundle


@pytest.fixture(scope="session")
def build_sample():
    """Return a function that samples synthetic trips, after adding the reader's other columns."""

    def build(*frames, fleet="yellow", capacity=SAMPLE_CAPACITY):
        defaults = {"passenger_count": 1.0, "trip_distance": pl.lit(None, pl.Float32)}
        batches = (
            frame.with_columns(
                **{name: value for name, value in defaults.items() if name not in frame},
                fleet=pl.lit(FLEETS.index(fleet), pl.Int8),
            )
            for frame in frames
        )
        return TripSample(batches, capacity)

    return build


@pytest.fixture(scope="session")
def run_update(build_sample):
    """Return a function that updates a bundle, and returns the new bundle and the report."""

    def run(bundle, *frames, force=False, **options):
        result = update_bundle(bundle, InputTrips(build_sample(*frames, **options)), force=force)
        return result.bundle, result.reports[0]

    return run


@pytest.fixture(scope="session")
def apply_update(run_update):
    """As `run_update`, returning only the bundle."""
    return lambda *arguments, **options: run_update(*arguments, **options)[0]


@pytest.fixture(scope="session")
def later_trips(scorer):
    return generate_trips(scorer, start="2024-04-08")


@pytest.fixture(scope="session")
def compute_ratios(scorer, later_trips):
    """Return a function that divides a bundle's predictions by the shipped bundle's."""

    def compute(bundle, trips=later_trips, fleet=None):
        new, old = (each.predict_frame(trips, fleet=fleet) for each in (Scorer(bundle), scorer))
        return (new / old).to_series()

    return compute

"""One candidate's predictions from several origins. An origin is the first day not trained on."""

import datetime as dt
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from taxi_eta.bundle.lineage import FIRST_DEV_DAY, LAST_DEV_DAY
from taxi_eta.domain.days import FIRST_DAY, to_day_number
from taxi_eta.model.predictor import INTERVAL_COLUMNS, Predictor
from taxi_eta.system.errors import TaxiEtaError
from taxi_eta_train.backtest.benchmarks import BENCHMARK_MODELS
from taxi_eta_train.data.calendar import get_calendar
from taxi_eta_train.data.dataset import (
    DAY,
    EXTRA_FLEET,
    FLEET,
    IS_PANDEMIC,
    PAIR,
    TripDataset,
    to_requests,
)
from taxi_eta_train.data.geography import Geography
from taxi_eta_train.data.sampling import DataConfig, build_training_window
from taxi_eta_train.members.kinds import MEMBER_MODULES
from taxi_eta_train.recipe import TrainingConfig
from taxi_eta_train.runtime.cache import Cache
from taxi_eta_train.runtime.progress import log_message
from taxi_eta_train.runtime.stages import Stage
from taxi_eta_train.runtime.workers import count_worker_threads
from taxi_eta_train.training import train_bundle

Candidate = TrainingConfig | str  # a recipe, or a key of BENCHMARK_MODELS

TEST_PERIODS = ("late December", "the December after", "ordinary days")

_HORIZON_DAYS = 379  # from 18 December to the end of the next year
_SECOND_DECEMBER_MIN_DAYS = 300
_MAX_TEST_TRIPS = 300_000  # per fleet and test period
_MAIN_FLEET_ONLY = DataConfig(rows=1, folds=3, leave_out_pandemic=True)


def run_backtest(
    dataset: TripDataset,
    geography: Geography,
    candidate: Candidate,
    origins: Sequence[dt.date],
    cache_directory: Path,
) -> pl.DataFrame:
    """Return every origin's `select_test_trips`, with the candidate's predictions appended."""
    results = []
    for origin in origins:
        test_trips = select_test_trips(dataset, origin)
        if test_trips.is_empty() or not dataset.filter(DAY.lt(to_day_number(origin))).count():
            log_message(f"Skipping the origin {origin}: it needs trips both before and after it")
            continue
        through = origin - dt.timedelta(days=1)
        stage = Stage(
            f"backtest-{origin}",
            _train_and_predict,
            (dataset, geography, candidate, through, test_trips, cache_directory),
            key=(dataset.checksums, candidate, origin),
            extra_modules=[*MEMBER_MODULES.values()],
        )
        results.append(test_trips.with_columns(**stage.run(Cache(cache_directory)).load()))
    if not results:
        raise TaxiEtaError("no origin lies within the dates of these trips; name one with --origin")
    return pl.concat(results)


def expand_seeds(candidate: Candidate, seed_count: int) -> list[Candidate]:
    """Return `seed_count` copies of `candidate`, with consecutive seeds."""
    if isinstance(candidate, str):
        return [candidate] * seed_count
    return [candidate.model_copy(update={"seed": candidate.seed + i}) for i in range(seed_count)]


def select_test_trips(dataset: TripDataset, origin: dt.date) -> pl.DataFrame:
    """Return evenly thinned trips of the horizon after `origin`.

    The added columns are `origin`, `period` (an index into TEST_PERIODS), `is_event` and
    `training_trips`, the pair's count before the origin. Dev is included only if the origin lies
    in it or after it, so that no setting is chosen on dev by accident.
    """
    first_day = to_day_number(origin)
    horizon = dataset.filter(DAY.is_between(first_day, first_day + _HORIZON_DAYS) & ~IS_PANDEMIC)
    if origin < FIRST_DEV_DAY:
        is_dev = DAY.is_between(to_day_number(FIRST_DEV_DAY), to_day_number(LAST_DEV_DAY))
        horizon = horizon.filter(~is_dev)
    date = DAY.cast(pl.Date).dt
    is_late_december = (date.month() == 12) & (date.day() >= FIRST_DEV_DAY.day)
    is_next_year = DAY.gt(first_day + _SECOND_DECEMBER_MIN_DAYS)
    period = pl.when(~is_late_december).then(2).when(is_next_year).then(1).otherwise(0)

    # Thinning each stratum apart keeps the two weeks of late December well measured.
    strata = horizon.filter(FLEET != EXTRA_FLEET).scan().group_by(FLEET, period=period).len()
    samples = [
        horizon.filter(FLEET.eq(fleet) & period.eq(index))
        .scan()
        .gather_every(count // _MAX_TEST_TRIPS + 1)
        for fleet, index, count in sorted(strata.collect(engine="streaming").iter_rows())
    ]
    training = dataset.filter(DAY.lt(first_day) & ~IS_PANDEMIC).scan()
    pair_counts = training.group_by(PAIR).len("training_trips")
    return (
        pl.concat(samples or [horizon.scan().clear()])
        .join(pair_counts, on="pair", how="left", maintain_order="left")
        .with_columns(
            pl.col("training_trips").fill_null(0),
            origin=origin,
            period=period,
            is_event=pl.lit(get_calendar()["occasion"]).gather(DAY - FIRST_DAY) > 0,
        )
        .collect()
    )


def _train_and_predict(
    dataset: TripDataset,
    geography: Geography,
    candidate: Candidate,
    through: dt.date,
    test_trips: pl.DataFrame,
    cache_directory: Path,
) -> dict[str, np.ndarray]:
    """Return [trip] seconds by column name: `prediction`, and for a recipe its other outputs."""
    if isinstance(candidate, str):
        window = build_training_window(dataset, through, _MAIN_FLEET_ONLY)
        return {"prediction": BENCHMARK_MODELS[candidate](window, test_trips)}
    # No pretrained bundle: the shipped one may have been trained on the test period.
    predictor = Predictor(
        train_bundle(dataset, geography, candidate, through, cache_directory, None)
    )
    columns = "prediction", *INTERVAL_COLUMNS, *predictor.members
    seconds = predictor.predict_batch(to_requests(test_trips), columns, count_worker_threads())
    return dict(zip(columns, seconds, strict=True))

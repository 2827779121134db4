"""Compares a newly trained bundle with the shipped one, on the new bundle's held-out days."""

import datetime as dt
from typing import NamedTuple

import numpy as np
import polars as pl

from taxi_eta.bundle.format import Bundle
from taxi_eta.bundle.lineage import get_trained_date_ranges
from taxi_eta.domain.days import FIRST_DAY, to_date, to_traffic_day
from taxi_eta.domain.zones import N_ZONES
from taxi_eta.model.predictor import Predictor
from taxi_eta.rendering.text_table import format_table
from taxi_eta.updating.sampling import TripSample
from taxi_eta.updating.update import InputTrips, update_bundle
from taxi_eta_train.data.dataset import FLEET, PAIR, TIME, TripDataset, to_requests
from taxi_eta_train.data.sampling import (
    assign_day_folds,
    build_training_window,
    find_held_out_trips,
)
from taxi_eta_train.recipe import TrainingConfig


class BundleComparison(NamedTuple):
    """MAEs in seconds, on the main fleet's held-out trips."""

    trip_count: int
    day_count: int
    seen_day_count: int  # the held-out days within the shipped bundle's training period
    new_mae: float
    shipped_mae: float
    updated_mae: float | None  # None if `update` refuses the trips, or learns nothing from them


def compare_with_shipped(
    new: Bundle, shipped: Bundle, dataset: TripDataset, config: TrainingConfig, through: dt.date
) -> BundleComparison:
    """Evaluate `shipped`, before and after an update with the trips that `new` trained on.

    `new` was trained on `dataset` with `config` and `through`. Its tables include the held-out
    days, so scoring it here would be optimistic. Its manifest has the out-of-fold MAE instead.
    """
    training, held_out = _split_main_fleet_trips(dataset, config, through)
    updated = update_bundle(shipped, InputTrips(TripSample([_to_finished_trips(training)]))).bundle
    days = held_out.select(to_traffic_day(TIME).unique()).to_series()
    trained_ranges = get_trained_date_ranges(shipped.manifest)
    return BundleComparison(
        trip_count=len(held_out),
        day_count=len(days),
        seen_day_count=sum(
            any(date_range.contains_day(to_date(day)) for date_range in trained_ranges)
            for day in days
        ),
        new_mae=new.manifest["validation"]["mae"]["blend"],
        shipped_mae=_compute_mae(shipped, held_out),
        updated_mae=None if updated is shipped else _compute_mae(updated, held_out),
    )


def format_comparison(comparison: BundleComparison) -> str:
    """Return a table of the MAEs, and a recommendation if the new bundle is not the best."""
    trip_count, day_count, seen_day_count, new_mae, shipped_mae, updated_mae = comparison
    rows = [["new", f"{new_mae:.1f}"], ["shipped", f"{shipped_mae:.1f}"]]
    if updated_mae is not None:
        rows.append(["shipped, updated with your other days", f"{updated_mae:.1f}"])
    lines = [
        f"Comparison on {trip_count:,} of your trips, from {day_count:,} held-out days:",
        format_table(["bundle", "MAE (s)"], rows),
    ]
    if seen_day_count:
        lines.append(
            f"The shipped bundle's training period includes {seen_day_count:,} of these "
            f"{day_count:,} days, so its MAE may be optimistic."
        )
    if updated_mae is not None and updated_mae < min(new_mae, shipped_mae):
        lines.append(
            f"Updating the shipped bundle gives an MAE {new_mae - updated_mae:.1f} s lower than "
            "the new bundle's. To do that, run: taxi-eta update TRIPS --out DIR"
        )
    elif shipped_mae < new_mae:
        lines.append(
            f"The shipped bundle's MAE is {new_mae - shipped_mae:.1f} s lower than the new "
            "bundle's. Consider keeping it, and adding later trips with: "
            "taxi-eta update TRIPS --out DIR"
        )
    return "\n".join(lines)


def _split_main_fleet_trips(
    dataset: TripDataset, config: TrainingConfig, through: dt.date
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the training and the held-out trips of the run's sample, which its seed determines."""
    data, seed = config.data, config.seed
    window = build_training_window(dataset, through, data)
    sample = window.sample(data.rows, seed)
    day_rows = to_traffic_day(to_requests(sample).time) - FIRST_DAY
    folds = assign_day_folds(day_rows, data.folds, stratify=data.stratify_folds, seed=seed)
    is_main_fleet = sample["fleet"].to_numpy() == window.main_fleet
    is_held_out = find_held_out_trips(day_rows, folds[day_rows], is_main_fleet)
    return sample.filter(is_main_fleet & ~is_held_out), sample.filter(is_main_fleet & is_held_out)


def _to_finished_trips(trips: pl.DataFrame) -> pl.DataFrame:
    """Convert the columns of a TripDataset to those that `read_trips` yields."""
    return trips.select(
        FLEET,
        pickup_zone=PAIR // N_ZONES + 1,
        dropoff_zone=PAIR % N_ZONES + 1,
        requested_at=pl.from_epoch(60 * TIME, "s").dt.cast_time_unit("ms"),
        duration_seconds=pl.col("seconds").cast(pl.Float64),
        passenger_count=pl.col("passengers").cast(pl.Float64),
        trip_distance=pl.col("miles").cast(pl.Float64),
    )


def _compute_mae(bundle: Bundle, trips: pl.DataFrame) -> float:
    (predictions,) = Predictor(bundle).predict_batch(to_requests(trips), ("prediction",))
    return float(np.abs(predictions - trips["seconds"].to_numpy()).mean())

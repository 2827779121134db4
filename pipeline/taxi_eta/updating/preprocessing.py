"""Computes the residuals of new trips, and merges them into a bundle's sample."""

from typing import NamedTuple

import numpy as np
import polars as pl

from taxi_eta.domain.days import to_traffic_day
from taxi_eta.domain.fleets import FLEETS
from taxi_eta.domain.requests import MISSING_PASSENGER_COUNT
from taxi_eta.scoring.outcomes import to_parsed_batch
from taxi_eta.scoring.scorer import Scorer
from taxi_eta.updating.correction_fit import split_into_blocks
from taxi_eta.updating.sampling import TripSample, select_sample
from taxi_eta.updating.state import TripResiduals, detect_repeated_trips, get_earliest_update_day
from taxi_eta.updating.support import PairAttributes, detect_truncated_trips

_MIN_INTERVAL_WIDTH = 0.02  # an interval that is clipped at 30 s or 3 h can have zero width


class TripCounts(NamedTuple):
    """The count of input trips (`given`), and its breakdown by outcome."""

    given: int
    learned: int
    repeated: int
    too_old: int
    on_calendar_events: int  # on a calendar event
    truncated: int  # near a truncation bound
    not_sampled: int

    def to_json(self) -> dict[str, int]:
        return {
            "given": self.given,
            "learned": self.learned,
            "repeated": self.repeated,
            "out_of_date": self.too_old,
            "on_occasions": self.on_calendar_events,
            "cut_off": self.truncated,
            "not_sampled": self.not_sampled,
        }


class UpdateData(NamedTuple):
    """The subsets of trips that an update validates, fits and stores."""

    new: TripResiduals  # recent enough, and not in the bundle's sample
    learned: TripResiduals  # those of `new` that the fit uses
    merged: TripResiduals  # the sample to store
    counts: TripCounts


def prepare_update_data(scorer: Scorer, sample: TripSample) -> UpdateData:
    """Merge `sample` into the sample of `scorer`'s bundle."""
    trips = compute_residuals(scorer, sample.get_trips())
    stored = TripResiduals.from_bundle(scorer.bundle)
    earliest_days = np.array([get_earliest_update_day(scorer.bundle, fleet) for fleet in FLEETS])
    recent = trips.take(trips.day >= earliest_days[trips.fleet])
    new = recent.take(~detect_repeated_trips(scorer.bundle, recent.key, stored.key))
    # Holidays and the Christmas weeks are not representative of the weeks that follow.
    events = scorer.predictor.traffic.get_calendar_event(to_traffic_day(new.time))
    ordinary = new.take(events == 0)
    merged = stored.union(ordinary)
    merged = merged.take(select_sample(merged.key, sample.capacity))

    is_added = ~np.isin(merged.key, stored.key)
    is_learned, pairs = is_added.copy(), PairAttributes.from_scorer(scorer)
    for rows in split_into_blocks(merged):
        if is_added[rows].any():
            is_learned[rows] &= ~detect_truncated_trips(merged.take(rows), pairs)
    added_count, learned_count = int(is_added.sum()), int(is_learned.sum())
    unsampled_count = sample.trip_count - sample.duplicate_count - len(trips.key)
    counts = TripCounts(
        given=sample.trip_count,
        learned=learned_count,
        repeated=sample.duplicate_count + len(recent.key) - len(new.key),
        too_old=len(trips.key) - len(recent.key),
        on_calendar_events=len(new.key) - len(ordinary.key),
        truncated=added_count - learned_count,
        not_sampled=unsampled_count + len(ordinary.key) - added_count,
    )
    return UpdateData(new, merged.take(is_learned), merged, counts)


def compute_residuals(scorer: Scorer, trips: pl.DataFrame) -> TripResiduals:
    """Compare `trips`, from `TripSample.get_trips`, with the uncorrected predictions."""
    batch, traffic = to_parsed_batch(trips), scorer.predictor.traffic
    pair, time, fleet, passengers, _ = batch.to_requests()
    outputs = scorer.score_rows(batch, ["prediction", "p10", "p90"])
    log_prediction, log_p10, log_p90 = np.log(outputs.to_numpy().T)
    interval_scale = traffic.get_interval_correction(to_traffic_day(time), fleet)
    widths = np.array([log_prediction - log_p10, log_p90 - log_prediction]) / interval_scale
    uncorrected = log_prediction - traffic.compute_log_correction(pair, time, fleet, passengers)
    seconds = trips["duration_seconds"].to_numpy()
    miles = (
        trips["trip_distance"].cast(pl.Float32).clip(0, float(np.finfo(np.float16).max)).to_numpy()
    )
    return TripResiduals.from_arrays(
        trips["key"].to_numpy(),
        pair,
        time,
        fleet,
        passengers == MISSING_PASSENGER_COUNT,
        seconds,
        miles,
        np.log(seconds) - uncorrected,
        *np.maximum(widths, _MIN_INTERVAL_WIDTH),
    )

"""Applies one update to a bundle, and reports it with the keys of `update --json`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from taxi_eta.bundle.format import Bundle
from taxi_eta.bundle.lineage import (
    MIN_COVERAGE_TRIPS,
    find_last_covered_day,
    is_challenge_eligible,
    list_learned_tlc_months,
    parse_tlc_month,
)
from taxi_eta.domain.areas import AREAS, REGION_OF_AREA, REGIONS, WEEK_SEGMENTS
from taxi_eta.domain.days import MINUTES_PER_DAY, to_date
from taxi_eta.domain.fleets import FLEETS
from taxi_eta.domain.quality_checks import detect_excess_dropped_rows
from taxi_eta.io.bad_rows import BadRows
from taxi_eta.io.options import ReadOptions
from taxi_eta.io.trips import read_trips
from taxi_eta.model.traffic import CORRECTION_FILE, Correction, TrafficIndex, to_hour_of_week
from taxi_eta.scoring.outcomes import format_names, get_file_names
from taxi_eta.scoring.scorer import Scorer
from taxi_eta.system.errors import BadFile
from taxi_eta.updating.correction_fit import CELL_SEGMENT, refit_corrections
from taxi_eta.updating.preprocessing import UpdateData, prepare_update_data
from taxi_eta.updating.sampling import TripSample
from taxi_eta.updating.state import SAMPLE_FILE, TripResiduals, get_initial_correction_files
from taxi_eta.updating.validation import validate_update_data


class InputTrips(NamedTuple):
    """The trips read from some files."""

    sample: TripSample
    file_names: Sequence[str] = ()
    bad_row_count: int = 0
    dropped_count: int = 0  # valid rows that the cleaning rules exclude
    data_error: str = ""  # a message, if those rules excluded most of a file's rows


class UpdateResult(NamedTuple):
    bundle: Bundle  # the source object itself if there is nothing to write
    reports: list[dict[str, Any]]  # one per update
    errors: list[str]


def read_input_trips(
    source: Bundle, files: Sequence[Path], options: ReadOptions, bad_rows: BadRows
) -> InputTrips:
    """Sample the trips of `files`, and add their bad rows to `bad_rows`, which starts empty."""
    zones, sample, names = Scorer(source).zones, TripSample(), get_file_names(files)
    dropped_count, data_error = 0, ""
    for path, name in zip(files, names, strict=True):
        previous_trip_count = sample.trip_count
        for trips in read_trips(path, zones, options, bad_rows):
            sample.add(trips)
        dropped_in_file = (
            bad_rows.total_row_count - bad_rows.count - sample.trip_count - dropped_count
        )
        dropped_count += dropped_in_file
        kept_in_file = sample.trip_count - previous_trip_count
        if message := detect_excess_dropped_rows(dropped_in_file, kept_in_file):
            data_error = data_error or (f"in {name}, {message}" if len(files) > 1 else message)
    if not sample.trip_count:
        cause = data_error or "none is valid and lasts 30 s to 3 h"
        raise BadFile(f"{format_names(names)}: no trip to use: {cause}")
    return InputTrips(sample, names, bad_rows.count, dropped_count, data_error)


def update_bundle(source: Bundle, trips: InputTrips, *, force: bool = False) -> UpdateResult:
    """Return `source` updated with `trips`. With `force`, a failed validation does not stop it."""
    scorer = Scorer(source)
    data = prepare_update_data(scorer, trips.sample)
    validation = validate_update_data(scorer, data)
    refusal = "; ".join(filter(None, [trips.data_error, validation.refusal]))
    row_count = data.counts.given + trips.bad_row_count + trips.dropped_count
    row_counts = {"given": row_count, "bad": trips.bad_row_count, "dropped": trips.dropped_count}
    report = {
        "files": list(trips.file_names),
        "outcome": "nothing learned",
        "refusal": refusal or None,
        "trips": data.counts.to_json() | row_counts,
        "held_out": validation.holdout.to_json() if validation.holdout else None,
    }
    if refusal and not force:
        names = format_names(trips.file_names)
        error = f"{names}: refused: {refusal}. If the trips are correct, add --force."
        return UpdateResult(source, [report | {"outcome": "refused"}], [error])

    metadata: dict[str, Any] = {}
    files: dict[str, bytes] = {}
    # A few rows saved under a TLC file's name must not make --latest skip its month.
    tlc_months = set(filter(None, map(parse_tlc_month, trips.file_names)))
    learned_months = list_learned_tlc_months(source.manifest)
    if tlc_months - learned_months and row_count >= MIN_COVERAGE_TRIPS * len(tlc_months):
        metadata["tlc_months"] = sorted(tlc_months | learned_months)
    if data.counts.learned:
        fleets = np.unique(data.learned.fleet).tolist()
        files = get_initial_correction_files(source) | {SAMPLE_FILE: data.merged.serialize()}
        changes: dict[str, Any] = {}
        for fleet, correction in refit_corrections(scorer, data.merged, fleets).items():
            files[CORRECTION_FILE.format(FLEETS[fleet])] = correction.serialize()
            fleet_trips = data.learned.take(data.learned.fleet == fleet)
            changes[FLEETS[fleet]] = _summarize_changes(
                fleet_trips, scorer.predictor.traffic, correction
            )
        entry = _build_lineage_entry(source, data, fleets)
        metadata["updates"] = [*source.manifest.get("updates", []), entry]
        metadata["fit_for_challenge"] = is_challenge_eligible(source.manifest | metadata)
        report |= {"outcome": "updated", **entry, "moves": changes}
    return UpdateResult(source.with_updates(metadata, files) if metadata else source, [report], [])


def _build_lineage_entry(source: Bundle, data: UpdateData, fleets: list[int]) -> dict[str, Any]:
    """Return the entry for the manifest's `updates`. Its date range includes skipped holidays."""
    days = data.new.day[np.isin(data.new.fleet, fleets)]
    covered_days = {
        FLEETS[fleet]: find_last_covered_day(data.merged.day[data.merged.fleet == fleet].tolist())
        for fleet in fleets
    }
    return {
        "parent": source.id,
        "first_day": str(to_date(days.min())),
        "last_day": str(to_date(days.max())),
        "rows": data.counts.learned,
        "fleets": {FLEETS[fleet]: int((data.learned.fleet == fleet).sum()) for fleet in fleets},
        "covered_through": {fleet: str(day) for fleet, day in covered_days.items() if day},
    }


def _summarize_changes(
    trips: TripResiduals, traffic: TrafficIndex, new: Correction
) -> dict[str, Any]:
    """Return how future predictions for one fleet's `trips` change under `new`, in logs."""
    old = traffic.corrections.get(trips.fleet[0], Correction.make_neutral())
    # Shift by 5,200 weeks, to the same hour of the week at a date where each correction's last row
    # applies.
    area, time = traffic.areas[trips.pair], trips.time + 5_200 * 7 * MINUTES_PER_DAY
    change = new.compute_log_level(area, trips.pair, time, trips.passengers)
    change -= old.compute_log_level(area, trips.pair, time, trips.passengers)

    def summarize_groups(groups: np.ndarray, names: Sequence[str]) -> dict[str, Any]:
        return {
            name: {"share": float(in_group.mean()), "change": float(change[in_group].mean())}
            for index, name in enumerate(names)
            if (in_group := groups == index).any()
        }

    return {
        "change": float(change.mean()),
        "interval_width": float(np.log(new.interval_scales[-1] / old.interval_scales[-1])),
        "regions": summarize_groups(REGION_OF_AREA[area], list(REGIONS)),
        "areas": summarize_groups(area, AREAS),
        "parts": summarize_groups(CELL_SEGMENT[to_hour_of_week(trips.time // 60)], WEEK_SEGMENTS),
        "passenger_counts": summarize_groups(trips.is_flex_fare, ("given", "blank")),
    }

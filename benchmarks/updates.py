"""Measure `update` on real trips. FILES are consecutive months after the bundle's last trip.

Each month is predicted by the bundle that was updated with the months before it.
"""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import reduce
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any
from unittest.mock import patch

import click
import numpy as np
import polars as pl

from taxi_eta import Scorer
from taxi_eta.bundle.format import Bundle
from taxi_eta.bundle.lineage import FIRST_DEV_DAY, LAST_DEV_DAY
from taxi_eta.domain.areas import AIRPORTS, AREAS
from taxi_eta.domain.fleets import FLEETS
from taxi_eta.io.bad_rows import BadRows
from taxi_eta.model.traffic import Correction
from taxi_eta.rendering.text_table import format_table
from taxi_eta.scoring.outcomes import read_finished_trips, to_parsed_batch
from taxi_eta.updating import correction_fit
from taxi_eta.updating.preprocessing import compute_residuals, prepare_update_data
from taxi_eta.updating.sampling import TripSample
from taxi_eta.updating.state import TripResiduals
from taxi_eta.updating.support import PairAttributes
from taxi_eta.updating.update import InputTrips, update_bundle

SMALL_UPDATE_TRIPS = 1_700
MAX_TEST_TRIPS = 200_000
SLOWDOWN, MIN_SLICE_TRIPS = 1.25, 200
BASELINE_PSEUDOCOUNT = 100

_SECONDS, _CLOCK = pl.col("duration_seconds"), pl.col("requested_at").dt
_AIRPORT = pl.any_horizontal(pl.col("pickup_zone", "dropoff_zone").is_in([*AIRPORTS.values()]))
_PICKUP, _DROPOFF = pl.col("pickup_zone"), pl.col("dropoff_zone")
_FROM, _TO = pl.col("from_borough"), pl.col("to_borough")
SLICES = {
    "airports": _AIRPORT,
    "00:00 to 04:00": _CLOCK.hour() < 4,
    "weekday evening rush": _CLOCK.hour().is_between(16, 18) & (_CLOCK.weekday() < 6),
    "weekends": _CLOCK.weekday() >= 6,
    "from one zone": _PICKUP == 161,
    "from or to one zone": (_PICKUP == 161) | (_DROPOFF == 161),
    "one pair": (_PICKUP == 237) & (_DROPOFF == 236),
    "from Brooklyn": _FROM == "Brooklyn",
    "from Queens": _FROM == "Queens",
    "within Manhattan": (_FROM == "Manhattan") & (_TO == "Manhattan"),
    "between boroughs": _FROM != _TO,
    "over 5 miles": pl.col("trip_distance") > 5,
    "under 1.5 miles": pl.col("trip_distance") < 1.5,
    "over 20 minutes": _SECONDS > 1_200,
    "from JFK before noon": (AIRPORTS["JFK"] == _PICKUP) & (_CLOCK.hour() < 12),
    "airports, and all at night": _AIRPORT | (_CLOCK.hour() < 4),
    "Flex Fare": pl.col("passenger_count").is_null(),
}


def load_month(path: Path, scorer: Scorer) -> pl.DataFrame:
    trips = pl.concat(read_finished_trips([path], scorer.zones, None, BadRows()))
    return trips.remove(_CLOCK.date().is_between(FIRST_DEV_DAY, LAST_DEV_DAY))


def sample_rows(trips: pl.DataFrame, max_count: int) -> pl.DataFrame:
    return trips.sample(min(max_count, len(trips)), seed=0)


def predict(bundle: Bundle, trips: pl.DataFrame) -> np.ndarray:
    return Scorer(bundle).score_rows(to_parsed_batch(trips), ["prediction"]).to_series().to_numpy()


def compute_mae(bundle: Bundle, trips: pl.DataFrame) -> float:
    return float(np.abs(predict(bundle, trips) - trips["duration_seconds"].to_numpy()).mean())


def apply_update(bundle: Bundle, trips: pl.DataFrame) -> Bundle:
    return update_bundle(bundle, InputTrips(TripSample([trips]))).bundle


def compute_baseline_mae(scorer: Scorer, training: pl.DataFrame, test: pl.DataFrame) -> float:
    """Return the MAE with one median ratio per area and hour of the day, shrunk to the overall."""

    def get_cells(trips: pl.DataFrame) -> np.ndarray:
        requests = to_parsed_batch(trips).to_requests()
        return requests.time // 60 % 24 * len(AREAS) + scorer.predictor.traffic.areas[requests.pair]

    residuals = np.log(training["duration_seconds"].to_numpy() / predict(scorer.bundle, training))
    cells, levels = get_cells(training), np.full(24 * len(AREAS), np.median(residuals))
    for cell, count in zip(*np.unique(cells, return_counts=True), strict=True):
        shrinkage = count / (count + BASELINE_PSEUDOCOUNT)
        levels[cell] += shrinkage * (np.median(residuals[cells == cell]) - levels[cell])
    predictions = predict(scorer.bundle, test) * np.exp(levels[get_cells(test)])
    return float(np.abs(predictions - test["duration_seconds"].to_numpy()).mean())


def report_monthly(scorer: Scorer, months: Sequence[pl.DataFrame]) -> None:
    stale, training = scorer.bundle, months[:-1]
    tests = [sample_rows(trips, MAX_TEST_TRIPS) for trips in months[1:]]
    start = time.process_time()
    updated = [*accumulate(training, apply_update, initial=stale)][1:]
    seconds_per_update = (time.process_time() - start) / len(training)
    small_months = (sample_rows(trips, SMALL_UPDATE_TRIPS) for trips in training)
    small = [*accumulate(small_months, apply_update, initial=stale)][1:]
    rows: list[list[Any]] = []
    for index, test in enumerate(tests):
        previous = sample_rows(training[index], MAX_TEST_TRIPS)
        errors = [compute_mae(bundle, test) for bundle in (stale, small[index], updated[index])]
        month = f"{test['requested_at'].median():%Y-%m}"  # type: ignore[str-bytes-safe]
        rows.append([month, errors[0], compute_baseline_mae(scorer, previous, test), *errors[1:]])
    rows.append(["mean", *(f"{mae:.2f}" for mae in np.mean([row[1:] for row in rows], axis=0))])
    header = ["MAE, s", "stale", "baseline", f"{SMALL_UPDATE_TRIPS:,} trips a month", "all trips"]
    click.echo(format_table(header, rows))
    growth = updated[-1].megabytes - stale.megabytes
    click.echo(f"{seconds_per_update:.1f} CPU s per update; the bundle grew by {growth:.1f} MB\n")

    shuffled = pl.concat(training).sample(fraction=1, shuffle=True, seed=0)
    orders = {
        "in reverse": training[::-1],
        "as one file": [shuffled],
        "as three random files": [shuffled[start::3] for start in range(3)],
    }
    rows = [["in order", f"{compute_mae(updated[-1], tests[-1]):.2f}"]]
    for name, files in orders.items():
        rows.append([name, f"{compute_mae(reduce(apply_update, files, stale), tests[-1]):.2f}"])
    click.echo(format_table(["earlier months", "last month's MAE, s"], rows) + "\n")


def iter_ablations(scorer: Scorer) -> Iterator[tuple[str, AbstractContextManager]]:
    """Yield a name, and a context in which the fit lacks that component."""
    apply_changes = correction_fit.apply_changes

    def apply_changes_at_all_hours(*arguments: Any) -> Correction:
        correction = apply_changes(*arguments)
        mean_by_pair = correction.hour_factors.mean(axis=1) @ correction.pair_factors
        hour_factors = np.ones_like(correction.hour_factors[:1])
        return correction._replace(pair_factors=mean_by_pair[None], hour_factors=hour_factors)

    yield "nothing", nullcontext()
    yield "heavy tails", patch.object(correction_fit, "PRIOR_DEGREES_OF_FREEDOM", 1e9)
    yield "the SVD", patch.object(correction_fit, "apply_changes", apply_changes_at_all_hours)
    effects = correction_fit.build_effects(PairAttributes.from_scorer(scorer))
    for name in [*effects][1:]:
        others = {key: effect for key, effect in effects.items() if key != name}
        yield name, patch.object(correction_fit, "build_effects", return_value=others)


def prepare_fit(scorer: Scorer, training: pl.DataFrame) -> Callable[[TripResiduals], float]:
    """Return a function that refits on `training` and gives the MAE on test trips."""
    merged = prepare_update_data(scorer, TripSample([training])).merged

    def refit_and_score(test: TripResiduals) -> float:
        corrections = correction_fit.refit_corrections(scorer, merged, {*merged.fleet.tolist()})
        residuals = test.subtract_corrections(
            replace(scorer.predictor.traffic, corrections=corrections)
        )
        return float(np.abs(test.seconds * np.expm1(-residuals)).mean())

    return refit_and_score


def report_ablations(scorer: Scorer, months: Sequence[pl.DataFrame]) -> None:
    """Also on a local disruption: trips from JFK before noon slow down, and only they are given."""

    def to_residuals(trips: pl.DataFrame) -> TripResiduals:
        return compute_residuals(scorer, TripSample([trips]).get_trips())

    monthly = [
        (prepare_fit(scorer, pl.concat(months[:index])), to_residuals(months[index]))
        for index in range(1, len(months))
    ]
    is_disrupted = SLICES["from JFK before noon"]
    slowdown = pl.when(is_disrupted).then(SLOWDOWN).otherwise(1)
    training, test = (trips.with_columns(_SECONDS * slowdown) for trips in months[-2:])
    disrupted = prepare_fit(scorer, pl.concat([*months[:-2], training.filter(is_disrupted)]))
    disrupted_test = to_residuals(test)
    errors = {}
    for name, ablation in iter_ablations(scorer):
        with ablation:
            monthly_mae = np.mean([refit_and_score(test) for refit_and_score, test in monthly])
            errors[name] = np.array([monthly_mae, disrupted(disrupted_test)])
    complete = errors.pop("nothing")
    rows = ([name, *(f"{s:+.2f}" for s in mae - complete)] for name, mae in errors.items())
    click.echo(format_table(["seconds lost without", "monthly", "disruption"], rows) + "\n")


def report_slices(scorer: Scorer, months: Sequence[pl.DataFrame]) -> None:
    """Update with a slowed slice of the middle month, and predict the next month."""
    boroughs = {row["zone"]: row["borough"] for row in json.loads(scorer.bundle.read("zones.json"))}
    month, following = (
        trips.with_columns(
            from_borough=_PICKUP.replace_strict(boroughs),
            to_borough=_DROPOFF.replace_strict(boroughs),
        )
        for trips in [*pairwise(months)][(len(months) - 1) // 2]
    )
    following = sample_rows(following, MAX_TEST_TRIPS // 4)
    cases = {
        name: (month.filter(predicate), following.filter(predicate), following.remove(predicate))
        for name, predicate in SLICES.items()
    }
    other_fleet = min({*range(len(FLEETS))} - {*month["fleet"]})
    relabelled = (t.with_columns(fleet=pl.lit(other_fleet, pl.Int8)) for t in (month, following))
    cases[f"all, labelled {FLEETS[other_fleet]}"] = (next(relabelled), next(relabelled), following)
    rows = []
    for name, (training, in_slice, others) in cases.items():
        if min(len(training), len(in_slice)) < MIN_SLICE_TRIPS:
            continue
        unchanged = apply_update(scorer.bundle, training)
        slowed = apply_update(scorer.bundle, training.with_columns(_SECONDS * SLOWDOWN))
        log_change = np.log(predict(slowed, in_slice) / predict(unchanged, in_slice)).mean()
        recovered = "refused" if slowed is scorer.bundle else f"{log_change / np.log(SLOWDOWN):.0%}"
        harm = compute_mae(slowed, others) - compute_mae(scorer.bundle, others)
        rows.append([name, len(training), recovered, harm])
    click.echo(format_table(["slice", "trips", "change recovered", "harm to others, s"], rows))


REPORTS = {"monthly": report_monthly, "ablations": report_ablations, "slices": report_slices}


@click.command(help=__doc__)
@click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--artifacts", type=click.Path(path_type=Path), help="[default: the shipped bundle]")
@click.option("--only", multiple=True, type=click.Choice([*REPORTS]), help="[default: all reports]")
def main(files: tuple[Path, ...], artifacts: Path | None, only: tuple[str, ...]) -> None:
    scorer = Scorer(artifacts)
    months = [load_month(path, scorer) for path in files]
    for name in only or REPORTS:
        REPORTS[name](scorer, months)


if __name__ == "__main__":
    main()

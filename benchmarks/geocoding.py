"""Measures the geocoder's accuracy and speed.

    python -m benchmarks.geocoding STREETS_DIRECTORY

The directory holds the gazetteer's source tables, and in `test/` the addresses with reference
coordinates. Each test set is split by a hash of the text. Rules are tuned on one half, and the
docs report the other.
"""

import re
import subprocess
import sys
import tempfile
import time
import zlib
from contextlib import suppress
from pathlib import Path

import click
import numpy as np
import polars as pl

from benchmarks.measure import measure_commands
from taxi_eta import BadQuestion
from taxi_eta.bundle.locations import find_bundle
from taxi_eta.geocoding.gazetteer import BOROUGHS, GAZETTEER_PATH
from taxi_eta.geocoding.geocoder import geocode_batch
from taxi_eta.geocoding.matches import METERS_PER_DEGREE_LATITUDE, METERS_PER_DEGREE_LONGITUDE
from taxi_eta.queries.addresses import geocode_address, load_zones
from taxi_eta.rendering.text_table import format_table

WELL_KNOWN_PLACES_PATH = Path(__file__).with_name("well_known_places.csv")  # model-labelled

_CORRECT_METERS = 150
_WRONG_METERS = 500
_ADDRESS_COUNT = 100_000
_TYPO_FRACTION = 0.02
_SINGLE_CALL_COUNT = 2_000
_ROUND_COUNT = 3
# A few of the addresses are bad rows, which make the command exit 3.
_COMMAND_SCRIPT = """
import contextlib, io
from taxi_eta.commands.cli import main
try:
    with contextlib.redirect_stderr(io.StringIO()):
        main()
except SystemExit as error:
    if error.code != 3:
        raise
"""
_FIRST_USE_SCRIPT = """
import time
start = time.process_time()
from taxi_eta import geocode_address
geocode_address("350 Fifth Avenue, New York, NY 10118")
print(time.process_time() - start)
"""


def select_half(test_set: pl.DataFrame, *, tuning: bool) -> pl.DataFrame:
    is_tuning = [zlib.crc32(address.encode()) % 2 == 0 for address in test_set["address"]]
    return test_set.filter(pl.Series(is_tuning) == tuning)


def compute_errors_meters(test_set: pl.DataFrame) -> np.ndarray:
    """Return the distance from each match to its reference point, or NaN if nothing matched."""
    results = geocode_batch(test_set["address"], load_zones(find_bundle()), zone_centers=True)
    north = (results["latitude"] - test_set["latitude"]) * METERS_PER_DEGREE_LATITUDE
    east = (results["longitude"] - test_set["longitude"]) * METERS_PER_DEGREE_LONGITUDE
    return np.hypot(north.to_numpy(), east.to_numpy())


def load_test_sets(directory: Path, *, tuning: bool) -> dict[str, pl.DataFrame]:
    """Return the test sets by name, each with the columns address, latitude and longitude."""
    businesses, records = (
        select_half(pl.read_parquet(directory / "test" / f"{name}.parquet"), tuning=tuning)
        for name in ("business_addresses", "city_records")
    )
    address = pl.col("address")
    is_intersection = address.str.contains(" and | & ")
    without_locality = address.str.replace(f", ({'|'.join(BOROUGHS)}).*", "")
    # The reference is often wrong for these: it puts "17 12 Utopia Pkwy" at number 12-17.
    has_spaced_queens_number = address.str.contains(r"^\d+ \d+ .*, Queens") & ~address.str.contains(
        r"(?i)^\d+ \d+ (ST|AV|RD|PL|DR)"
    )
    return {
        "Business addresses": businesses,
        "  without spaced Queens numbers": businesses.filter(~has_spaced_queens_number),
        "  with a typo in the street": businesses.with_columns(
            pl.Series("address", add_typos(businesses["address"].to_list(), fraction=1))
        ),
        "City records: addresses": records.filter(~is_intersection),
        "City records: intersections": records.filter(is_intersection),
        "  without borough and ZIP code": records.filter(is_intersection).with_columns(
            without_locality
        ),
        "Businesses and city records": pl.concat([businesses, records]),
    }


def add_typos(addresses: list[str], fraction: float) -> list[str]:
    """Return `addresses`, with a letter deleted from a long word in `fraction` of the streets."""
    generator = np.random.default_rng(0)
    results = []
    for address in addresses:
        word = re.search(r"[A-Za-z]{6,}", address.partition(",")[0])
        if word and generator.random() < fraction:
            index = generator.integers(word.start() + 1, word.end())
            address = address[:index] + address[index + 1 :]
        results.append(address)
    return results


def generate_addresses(directory: Path, count: int) -> list[str]:
    """Return `count` distinct addresses on random segments, with varied units and localities."""
    segments = (
        pl.read_parquet(directory / "centerlines.parquet")
        .filter(pl.col("l_high_hn").str.contains("^[1-9]"))
        .sample(2 * count, with_replacement=True, seed=0)
    )
    generator = np.random.default_rng(0)
    addresses: dict[str, None] = {}  # an ordered set
    for high, street, borough, zip_code in segments[
        "l_high_hn", "street", "borough", "l_zip"
    ].rows():
        block, _, suffix = high.rpartition("-")
        number = max(int(suffix) - 2 * generator.integers(8), 2 - int(suffix) % 2)
        house = f"{block}-{number:02}" if block else number
        unit = f" Apt {generator.integers(1, 30)}{'ABCD'[generator.integers(4)]}"
        localities = (
            f", {borough}",
            f", {borough}, NY {zip_code}",
            f"{unit}, {borough} {zip_code}",
        )
        addresses[
            f"{house} {' '.join(street.title().split())}{localities[generator.integers(3)]}"
        ] = None
    return add_typos(list(addresses)[:count], _TYPO_FRACTION)


def report_accuracy(directory: Path, *, tuning: bool) -> None:
    rows = []
    for name, test_set in load_test_sets(directory, tuning=tuning).items():
        errors = compute_errors_meters(test_set)
        fractions = (errors <= _CORRECT_METERS, errors > _WRONG_METERS, np.isnan(errors))
        rows.append([name, f"{len(errors):,}", *(f"{mask.mean():.2%}" for mask in fractions)])
    places = select_half(pl.read_csv(WELL_KNOWN_PLACES_PATH), tuning=tuning)
    errors, tolerances = compute_errors_meters(places), places["tolerance_meters"].to_numpy()
    fractions = (errors <= tolerances, errors > tolerances, np.isnan(errors))
    rows.append(["Well-known places", f"{len(errors):,}", *(f"{m.mean():.2%}" for m in fractions)])
    click.echo(format_table(["Test set", "Rows", "Correct", "Wrong", "No match"], rows))


def report_speed(directory: Path) -> None:
    addresses = generate_addresses(directory, _ADDRESS_COUNT)
    with tempfile.TemporaryDirectory() as temporary_directory:
        source, output = (Path(temporary_directory, name) for name in ("in.csv", "out.csv"))
        pl.DataFrame({"address": addresses}).write_csv(source)
        command = [sys.executable, "-c", _COMMAND_SCRIPT, "geocode", source, output]
        cost = measure_commands({"geocode": command}, _ROUND_COUNT)["geocode"]
    rate = len(addresses) / cost.seconds
    click.echo(f"{len(addresses):,} addresses: {rate:,.0f} per second, {cost.megabytes:.0f} MB")
    script = [sys.executable, "-c", _FIRST_USE_SCRIPT]
    first_use_seconds = float(subprocess.run(script, capture_output=True, check=True).stdout)
    click.echo(f"First use, with imports: {first_use_seconds:.2f} CPU s")
    milliseconds = []
    for address in addresses[:_SINGLE_CALL_COUNT]:
        start = time.thread_time()
        with suppress(BadQuestion):
            geocode_address(address)
        milliseconds.append(1e3 * (time.thread_time() - start))
    median, percentile_99 = np.percentile(milliseconds, [50, 99])
    click.echo(f"One address: {median:.2f} ms, 99th percentile {percentile_99:.2f} ms")
    click.echo(f"Gazetteer: {GAZETTEER_PATH.stat().st_size / 1e6:.1f} MB")


@click.command()
@click.argument("directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--tuning", is_flag=True, help="Use the tuning half of each test set.")
@click.option("--speed/--no-speed", default=True, help="Also measure speed and memory.")
def main(directory: Path, tuning: bool, speed: bool) -> None:
    """Print the geocoder's accuracy and speed."""
    report_accuracy(directory, tuning=tuning)
    if speed:
        report_speed(directory)


if __name__ == "__main__":
    main()

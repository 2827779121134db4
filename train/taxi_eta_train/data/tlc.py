"""Downloads the TLC's files within a size budget, and extracts the dev set from them."""

import datetime as dt
from pathlib import Path

import polars as pl

from taxi_eta.bundle.lineage import FIRST_DEV_DAY, LAST_DEV_DAY, PANDEMIC_END, PANDEMIC_START
from taxi_eta.bundle.locations import get_shipped_bundle_directory
from taxi_eta.bundle.migration import read_bundle
from taxi_eta.domain.fleets import FLEETS
from taxi_eta.domain.zones import Zones
from taxi_eta.io.trips import read_trips
from taxi_eta.system.atomic import open_atomic
from taxi_eta.system.errors import TaxiEtaError
from taxi_eta.updating.download import (
    TLC_SITE,
    ZONE_LOOKUP_PATH,
    TlcClient,
    get_month_path,
    is_valid_download,
    list_months_after,
)
from taxi_eta_train.runtime.progress import log_message

ZONE_SHAPES_PATH = "misc/taxi_zones.zip"

_FIRST_MONTH = dt.date(2011, 1, 1)  # earlier files have coordinates, and are three times the size
_FIRST_FHVHV_MONTH = dt.date(2020, 1, 1)
# One fhvhv month is the size of nine yellow months, and is enough to fit the outer boroughs.
_PRIORITY_FHVHV_MONTH = dt.date(2023, 10, 1)
_DEV_MONTH_PATH = get_month_path("yellow", LAST_DEV_DAY)
_RECENT_MONTH_COUNT = 12


def list_months_by_priority(through: dt.date = LAST_DEV_DAY) -> list[str]:
    """Return the remote paths of the months up to `through`, most useful for training first.

    Months that start in the pandemic are omitted, since the recipes exclude its trips.
    """
    months = [
        month
        for month in list_months_after(_FIRST_MONTH - dt.timedelta(days=1))
        if month <= max(through, LAST_DEV_DAY) and not PANDEMIC_START <= month <= PANDEMIC_END
    ]
    post_pandemic_months = [month for month in months if month > PANDEMIC_END]
    priority_tiers = [
        ("yellow", months[:_RECENT_MONTH_COUNT]),
        ("yellow", [month for month in months if month.month == 12]),
        ("green", post_pandemic_months),
        ("fhvhv", [_PRIORITY_FHVHV_MONTH]),
        ("yellow", [month for month in post_pandemic_months if month.month in (1, 11)]),
        ("yellow", [month for month in months if month.month == 1]),
        ("yellow", months),
        ("fhvhv", [month for month in months if month >= _FIRST_FHVHV_MONTH]),
    ]
    paths = (get_month_path(fleet, month) for fleet, tier in priority_tiers for month in tier)
    return list(dict.fromkeys(paths))


def prepare_data(
    source: str | None,
    data_directory: Path,
    *,
    dev_only: bool = False,
    gigabytes: float,
    through: dt.date = LAST_DEV_DAY,
) -> None:
    """Download up to `gigabytes` into `data_directory`/tlc, and write dev.parquet beside it.

    `source` is a URL or a directory, or None for the TLC's site.
    """
    required_paths, optional_paths = [_DEV_MONTH_PATH], []
    if not dev_only:
        required_paths += [ZONE_LOOKUP_PATH, ZONE_SHAPES_PATH]
        optional_paths = [
            path for path in list_months_by_priority(through) if path != _DEV_MONTH_PATH
        ]
    tlc_directory = data_directory / "tlc"
    download_files(
        source or TLC_SITE, tlc_directory, required_paths, optional_paths, gigabytes * 1e9
    )
    _write_dev_set(tlc_directory / _DEV_MONTH_PATH, data_directory / "dev.parquet")


def list_trip_files(data_directory: Path) -> list[Path]:
    """Return every month's file on disk, including those that the user copied there."""
    directory = data_directory / "tlc" / "trip-data"
    return sorted(path for fleet in FLEETS for path in directory.glob(f"{fleet}_*.parquet"))


def _write_dev_set(month_path: Path, output_path: Path) -> None:
    """Write the dev days of `month_path` in the challenge's schema."""
    is_dev = pl.col("requested_at").dt.date().is_between(FIRST_DEV_DAY, LAST_DEV_DAY)
    zones = Zones(read_bundle(get_shipped_bundle_directory()).read)
    trips = pl.concat(batch.filter(is_dev) for batch in read_trips(month_path, zones))
    dev = trips.select(
        pl.col("pickup_zone", "dropoff_zone").cast(pl.Int32),
        pl.col("requested_at").dt.strftime("%Y-%m-%dT%H:%M:%S"),
        pl.col("passenger_count").cast(pl.Int8, strict=False).fill_null(1),
        pl.col("duration_seconds").cast(pl.Float64),
    )
    with open_atomic(output_path) as file:
        dev.sort("requested_at", maintain_order=True).write_parquet(file)
    log_message(f"Wrote {output_path}: {len(dev):,} trips")


def download_files(
    source: str,
    output_directory: Path,
    required_paths: list[str],
    optional_paths: list[str],
    budget_bytes: float,
) -> None:
    """Download all `required_paths`, then `optional_paths` in order, up to `budget_bytes` in all.

    Paths are relative to `source`. Valid files on disk are kept and count against the budget, so a
    second run downloads nothing. An unreachable source is no error if the required files are there.
    """

    def is_on_disk(path: str) -> bool:
        return is_valid_download(output_directory / path, Path(path).suffix)

    client = TlcClient(source, probe_paths=required_paths)
    paths = [*required_paths, *optional_paths]
    local_sizes = {
        path: (output_directory / path).stat().st_size for path in filter(is_on_disk, paths)
    }
    pending_sizes: dict[str, int] = {}
    missing_names: list[str] = []
    total_bytes = 0
    try:
        for path in paths:
            size = local_sizes.get(path) or client.get_size(path)
            if size is None and path in required_paths:
                raise FileNotFoundError("not found")
            total_bytes += size or 0
            if total_bytes > budget_bytes and path not in required_paths:
                break
            if size is None:
                missing_names.append(Path(path).name)
            elif path not in local_sizes:
                pending_sizes[path] = size
        if missing_names:
            log_message(f"Not found at {source}: {', '.join(missing_names)}")
        if pending_sizes:
            noun = "file" if len(pending_sizes) == 1 else "files"
            megabytes = sum(pending_sizes.values()) / 1e6
            log_message(
                f"Downloading {len(pending_sizes)} {noun}, {megabytes:,.1f} MB, "
                f"from {source} into {output_directory}"
            )
        for path in pending_sizes:
            client.download(path, output_directory / path)
    except OSError as error:
        missing_paths = [required for required in required_paths if not is_on_disk(required)]
        if missing_paths or client.has_responded:
            raise TaxiEtaError(
                f"cannot download {path} from {source} ({error}). Run the command again to resume. "
                f"Or download {', '.join(missing_paths or [path])} from {TLC_SITE}/ to the same "
                f"paths under {output_directory}, or pass a directory that has them as TLC= (--tlc)"
            ) from error
        log_message(
            f"Cannot reach {source}; continuing with the {len(local_sizes)} files in "
            f"{output_directory}"
        )

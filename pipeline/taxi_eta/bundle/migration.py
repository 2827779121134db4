"""Loading a bundle of any released format, so that one scoring path reproduces its predictions.

Format 1 is converted in memory. Each later format only adds files to the one before (3: the
coordinate model; 4: the sample of update trips), so those load as they are and keep their id.
"""

import io
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from taxi_eta.bundle.format import Bundle, build_bundle, read_unmigrated_bundle, serialize_arrays
from taxi_eta.bundle.layout import (
    CALENDAR,
    EFFECT_ROLE,
    LOOKUP_ARRAYS,
    Column,
    Step,
    Timeline,
    build_neutral_traffic_arrays,
    stack_records,
)
from taxi_eta.bundle.locations import get_shipped_bundle_directory
from taxi_eta.domain.areas import compute_pair_areas
from taxi_eta.domain.days import FIRST_DAY, MINUTES_PER_DAY, N_DAYS
from taxi_eta.domain.fleets import FLEETS
from taxi_eta.domain.points import GRID_FILE
from taxi_eta.domain.requests import MAX_PASSENGERS
from taxi_eta.domain.zones import N_PAIRS

# Format 1 stored its tables flattened, in this order, with the lookup arrays among their columns.
_FORMAT_1_SHAPES = {
    "pairs": (N_PAIRS,),
    "pair_periods": (N_PAIRS, 12),
    "days": (N_DAYS,),
    "day_routes": (N_DAYS, 5),
    "clock": (5, 8, -1),
}
_SATURDAY_CLASS, _MAJOR_HOLIDAY_CLASS = 5, 7
_HOLIDAY_COLUMNS = {"holiday", "holiday_eve", "bridge_day", "assembly_week"}
_FORMAT_1_CALENDAR_EVENTS = ("", "a holiday", "the Christmas weeks")
# Format 1 did not record these, so they are the targets and the assumption of its training.
_FORMAT_1_VALIDATION = {"coverage": 0.8, "median_log_error": 0.0, "day_noise": 0.035}


def read_bundle(directory: Path) -> Bundle:
    """Return the bundle in `directory`, migrated if its format requires it."""
    bundle = read_unmigrated_bundle(directory)
    return _migrate_format_1(bundle) if bundle.manifest["format_version"] == 1 else bundle


def _migrate_format_1(old: Bundle) -> Bundle:
    files = {name: old.read(name) for name in old.files}
    flat_tables = np.load(io.BytesIO(files.pop("tables.npz")))
    tables = {
        name: flat_tables[name].reshape(shape)
        for name, shape in _FORMAT_1_SHAPES.items()
        if name in flat_tables
    }
    arrays = {
        "route": tables["pairs"]["route"].astype(np.int8),
        "profile": tables["days"]["profile"].astype(np.int8),
        "period": tables["clock"]["period"][0].astype(np.int8),  # the same for every route type
        "routes": np.load(io.BytesIO(files.pop("routes.npz")))["routes"],
        "passengers": np.zeros((len(FLEETS), MAX_PASSENGERS + 1), np.float32),
    }
    columns = []
    for table, records in tables.items():
        if names := [name for name in records.dtype.names if name not in LOOKUP_ARRAYS]:
            arrays[table] = stack_records({name: records[name] for name in names}, np.float32)
            columns += [
                Column(name, table, [EFFECT_ROLE] if name.startswith("effect_") else [])
                for name in names
            ]

    # Format 1's models include the traffic level, so the traffic index is neutral.
    areas = compute_pair_areas(json.loads(files["zones.json"]))
    traffic_arrays = build_neutral_traffic_arrays(areas, _build_calendar(tables["days"]))
    files |= serialize_arrays(arrays | traffic_arrays)
    # Format 1 has no zone shapes.
    files[GRID_FILE] = read_unmigrated_bundle(get_shipped_bundle_directory()).read(GRID_FILE)
    slot_minutes = MINUTES_PER_DAY // arrays["period"].shape[1]
    migrated = build_bundle(_build_metadata(old, columns, slot_minutes), files)
    return replace(migrated, directory=old.directory)


def _build_metadata(old: Bundle, columns: list[Column], slot_minutes: int) -> dict[str, Any]:
    members, training = old.manifest["members"], dict(old.manifest["training"])
    steps = [
        *(Step(f"{name}.onnx", [], [name]) for name in members),
        Step("blend.onnx", members, ["prediction"]),
        Step("intervals.onnx", ["prediction"], ["p10", "p90"]),
    ]
    green_count = training.pop("green_rows")
    fleet_counts = {"yellow": training["rows"] - green_count, "green": green_count}
    training["fleets"] = {fleet: count for fleet, count in fleet_counts.items() if count}
    return {
        "migrated_from": {"format_version": 1, "id": old.id},
        "members": members,
        "columns": [column.to_manifest() for column in columns],
        "timeline": Timeline(0, slot_minutes, n_knots=1, interpolate=False).to_manifest(),
        "steps": [step.to_manifest() for step in steps],
        "occasions": _FORMAT_1_CALENDAR_EVENTS,
        "training": training,
        "validation": old.manifest["validation"] | _FORMAT_1_VALIDATION,
        "recipe": old.manifest["recipe"],
    }


def _build_calendar(days: np.ndarray) -> np.ndarray:
    """Return CALENDAR records for format 1's `days` table."""
    dates = np.arange(FIRST_DAY, FIRST_DAY + N_DAYS).astype("M8[D]")
    later_year = (dates + np.timedelta64(14, "D")).astype("M8[Y]")
    earlier_year = (dates - np.timedelta64(2, "D")).astype("M8[Y]")
    is_christmas_weeks = later_year != earlier_year  # 18 December to 2 January
    is_holiday = days["profile"] == _MAJOR_HOLIDAY_CLASS
    for name in _HOLIDAY_COLUMNS.intersection(days.dtype.names or ()):
        is_holiday |= days[name] > 0
    calendar = np.zeros(N_DAYS, CALENDAR)
    calendar["day_off"] = days["profile"] >= _SATURDAY_CLASS
    calendar["occasion"] = np.select([is_holiday, is_christmas_weeks], [1, 2])
    return calendar

"""Predict how long a New York taxi trip takes."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from taxi_eta.system import cpu  # noqa: F401  (registers the hook that detects a fork)
from taxi_eta.system.errors import BadBundle, BadFile, BadQuestion, TaxiEtaError

if TYPE_CHECKING:
    from taxi_eta.queries.addresses import GeocodeResult, geocode_address
    from taxi_eta.queries.explanation import Explanation, explain
    from taxi_eta.queries.locations import find_zones
    from taxi_eta.queries.map import travel_map
    from taxi_eta.queries.matrix import planner_table, stops_matrix, travel_matrix
    from taxi_eta.queries.route import Route
    from taxi_eta.queries.schedule import Departure, latest_departure, travel_legs, travel_week
    from taxi_eta.scoring.scorer import Estimate, Scorer, estimate, predict, predict_frame

# ONNX Runtime reads this once, on import; without it, official builds upload telemetry.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

__all__ = [
    "BadBundle",
    "BadFile",
    "BadQuestion",
    "Departure",
    "Estimate",
    "Explanation",
    "GeocodeResult",
    "Route",
    "Scorer",
    "TaxiEtaError",
    "estimate",
    "explain",
    "find_zones",
    "geocode_address",
    "latest_departure",
    "planner_table",
    "predict",
    "predict_frame",
    "stops_matrix",
    "travel_legs",
    "travel_map",
    "travel_matrix",
    "travel_week",
]

_NAMES_BY_MODULE = {
    "queries.addresses": ("GeocodeResult", "geocode_address"),
    "queries.explanation": ("Explanation", "explain"),
    "queries.locations": ("find_zones",),
    "queries.map": ("travel_map",),
    "queries.matrix": ("planner_table", "stops_matrix", "travel_matrix"),
    "queries.route": ("Route",),
    "queries.schedule": ("Departure", "latest_departure", "travel_legs", "travel_week"),
    "scoring.scorer": ("Estimate", "Scorer", "estimate", "predict", "predict_frame"),
}


def __getattr__(name: str) -> Any:
    """Import a name's module on first use, after a command has configured the thread pools."""
    for module_name, names in _NAMES_BY_MODULE.items():
        if name in names:
            module = importlib.import_module(f"{__name__}.{module_name}")
            return globals().setdefault(name, getattr(module, name))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

"""Geocodes one text or a column of them, and assigns each location its taxi zone."""

import functools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from taxi_eta.domain.zones import Zones
from taxi_eta.geocoding.gazetteer import read_gazetteer
from taxi_eta.geocoding.matches import GeocodingError, Match, MatchType
from taxi_eta.geocoding.resolver import Resolver
from taxi_eta.geocoding.zone_names import get_zone_name_index

if TYPE_CHECKING:
    import polars as pl

RESULT_COLUMNS = ("latitude", "longitude", "zone", "matched_address", "match_type")

_COORDINATE_DECIMALS = 6
_MAX_QUOTED_LENGTH = 80  # characters of a text in its error message
_MISSING_VALUES = ("", "nan", "na", "n/a", "null", "unknown", "unspecified")
_NO_MATCH = Match(math.nan, math.nan, "", "point")


@dataclass(frozen=True)
class GeocodeResult:
    """A matched location. Coordinates are WGS84 degrees."""

    latitude: float | None
    longitude: float | None
    zone: int
    matched_address: str
    match_type: MatchType


def geocode_text(
    text: str,
    zones: Zones,
    borough: str | None = None,
    zip_code: str | int | None = None,
    *,
    zone_centers: bool = False,
) -> GeocodeResult:
    """Return the location of an address, intersection, place, ZIP code, zone name or point.

    Args:
        text: The location as a person types it.
        zones: The bundle's zones.
        borough: A borough or neighborhood that narrows the search.
        zip_code: A ZIP code that narrows the search.
        zone_centers: Whether a zone's name gets the coordinates of the zone's center, not None.

    Raises:
        GeocodingError: `text` is unknown, ambiguous or outside the city.
    """
    locality_text = _format_locality(borough, zip_code)
    try:
        match = _load_resolver().resolve(text, get_zone_name_index(zones), locality_text)
    except GeocodingError as error:
        raise GeocodingError(_format_error(text, str(error))) from None
    latitude, longitude = np.round(match[:2], _COORDINATE_DECIMALS).tolist()
    if not (zone := match.zone or int(zones.locate(latitude, longitude))):
        raise GeocodingError(_format_error(text, _describe_distant_point(zones)))
    if match.zone and (not zone_centers or math.isnan(latitude)):
        latitude = longitude = None
    return GeocodeResult(latitude, longitude, zone, match.label, match.match_type)


def geocode_batch(
    addresses: "pl.Series",
    zones: Zones,
    boroughs: "pl.Series | None" = None,
    zip_codes: "pl.Series | None" = None,
    *,
    zone_centers: bool = False,
) -> "pl.DataFrame":
    """Return one row per address, with the fields of `GeocodeResult` and `error`.

    A matched row has a null `error`; any other row has only `error`. `boroughs` and `zip_codes`
    have the length of `addresses`, and the parameters are otherwise those of `geocode_text`.
    """
    import polars as pl

    rows = pl.DataFrame({"text": addresses.cast(pl.String).fill_null("")}).with_columns(
        borough=boroughs.cast(pl.String) if boroughs is not None else pl.lit(None, pl.String),
        zip_code=zip_codes.cast(pl.String) if zip_codes is not None else pl.lit(None, pl.String),
    )
    # Consecutive addresses on one street share cached parses and cache lines.
    distinct = rows.unique().sort(pl.col("text").str.strip_chars_start("0123456789-"))
    results = pl.concat([distinct, _resolve_rows(distinct, zones)], how="horizontal")

    is_named_zone = pl.col("zone") > 0
    point_zones = zones.locate(results["latitude"].to_numpy(), results["longitude"].to_numpy())
    has_coordinates = pl.lit(zone_centers) | ~is_named_zone
    results = results.with_columns(
        pl.when(has_coordinates).then(pl.col("latitude", "longitude").fill_nan(None)),
        zone=pl.when(is_named_zone).then("zone").otherwise(pl.Series(point_zones, dtype=pl.Int32)),
    )
    is_distant = (results["zone"] == 0) & results["error"].is_null()
    reason = _describe_distant_point(zones)
    messages = [_format_error(text, reason) for text in results["text"].filter(is_distant)]
    errors = results["error"].scatter(is_distant.arg_true(), pl.Series(messages, dtype=pl.String))
    results = results.with_columns(
        pl.when(errors.is_null()).then(pl.col(*RESULT_COLUMNS)), error=errors
    )
    joined = rows.join(
        results, on=rows.columns, how="left", nulls_equal=True, maintain_order="left"
    )
    return joined.select(*RESULT_COLUMNS, "error")


def _resolve_rows(rows: "pl.DataFrame", zones: Zones) -> "pl.DataFrame":
    """Return the match or error of each row of text, borough and ZIP code, with 0 for no zone."""
    import polars as pl

    resolver, zone_names = _load_resolver(), get_zone_name_index(zones)
    # Flat lists, since the garbage collector would traverse a list of matches again and again.
    latitudes, longitudes, zone_ids, labels, match_types = [], [], [], [], []
    errors: list[str | None] = [None] * len(rows)
    for index, (text, borough, zip_code) in enumerate(
        zip(*(c.to_list() for c in rows), strict=True)
    ):
        locality_text = _format_locality(borough, zip_code) if borough or zip_code else ""
        try:
            match = resolver.resolve(text, zone_names, locality_text)
        except GeocodingError as error:
            match, errors[index] = _NO_MATCH, _format_error(text, str(error))
        latitude, longitude, label, match_type, _, _, zone = match
        latitudes.append(latitude)
        longitudes.append(longitude)
        zone_ids.append(zone)
        labels.append(label)
        match_types.append(match_type)
    return pl.DataFrame(
        [
            pl.Series("latitude", np.round(latitudes, _COORDINATE_DECIMALS), pl.Float64),
            pl.Series("longitude", np.round(longitudes, _COORDINATE_DECIMALS), pl.Float64),
            pl.Series("zone", zone_ids, pl.Int32),
            pl.Series("matched_address", labels, pl.String),
            pl.Series("match_type", match_types, pl.String),
            pl.Series("error", errors, pl.String),
        ]
    )


@functools.cache
def _load_resolver() -> Resolver:
    return Resolver(read_gazetteer())


@functools.lru_cache(maxsize=2**12)
def _format_locality(borough: str | None, zip_code: str | float | None) -> str:
    """Join a borough and a ZIP code, which a spreadsheet may have stored as a number."""
    zip_text = str(zip_code or "").strip().removesuffix(".0")
    if zip_text.isdigit() and len(zip_text) == 4:  # New Jersey's have lost their leading zero
        zip_text = f"0{zip_text}"
    parts = (str(borough or "").strip(), zip_text)
    return ", ".join(part for part in parts if part.casefold() not in _MISSING_VALUES)


def _format_error(text: str, reason: str) -> str:
    return f"{text[:_MAX_QUOTED_LENGTH]!r} {reason}" if text.strip() else f"address {reason}"


def _describe_distant_point(zones: Zones) -> str:
    return f"is not a point {zones.region}; give the latitude first, as in 40.758,-73.986"

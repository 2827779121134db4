"""The Python API for geocoding."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING

from taxi_eta.bundle.locations import find_bundle
from taxi_eta.bundle.migration import read_bundle
from taxi_eta.domain.zones import Zones
from taxi_eta.geocoding.geocoder import GeocodeResult, geocode_text
from taxi_eta.system.errors import BadQuestion

if TYPE_CHECKING:
    from taxi_eta.scoring.scorer import Scorer


def geocode_address(
    address: str,
    *,
    borough: str | None = None,
    zip_code: str | int | None = None,
    scorer: "Scorer | None" = None,
) -> GeocodeResult:
    """Return the location of an address, intersection, place, ZIP code, zone name or point.

    Args:
        address: The location as a person types it.
        borough: A borough or neighborhood that narrows the search.
        zip_code: A ZIP code that narrows the search.
        scorer: The scorer whose zones are used. By default, those of the default bundle.

    Raises:
        BadQuestion: `address` is unknown, ambiguous or outside the city.
    """
    if not isinstance(address, str):
        raise BadQuestion(f"address must be a string, not {address!r:.60}")
    zones = scorer.zones if scorer else load_zones(find_bundle())
    return geocode_text(address, zones, borough, zip_code, zone_centers=True)


@functools.lru_cache(maxsize=1)
def load_zones(bundle_directory: Path) -> Zones:
    """Return a bundle's zones without loading its models, which geocoding does not need."""
    return Zones(read_bundle(bundle_directory).read)

"""The fleets whose trips the TLC publishes, named as in its file names."""

import functools
import re
from typing import Literal, get_args

Fleet = Literal["yellow", "green", "fhvhv"]

FLEETS: tuple[Fleet, ...] = get_args(Fleet)  # arrays store a fleet as its index in this tuple

# One group per entry of FLEETS.
_FLEET_PATTERN = (
    r"(?:(yellow)|(green)|(fhvhv|hvfh[sv]|uber|lyft|via|juno|hv\d{4}))(?:[ _-]?(?:taxi|cab))?"
)


@functools.lru_cache(maxsize=64)
def parse_fleet(name: str) -> int:
    """Return the index in FLEETS of a fleet, a high-volume brand, or a license such as HV0003."""
    if not (match := re.fullmatch(_FLEET_PATTERN, name.strip().lower())):
        raise ValueError(f"fleet {name!r:.60} is not one of {', '.join(FLEETS)}, uber, lyft")
    return [group is not None for group in match.groups()].index(True)


def normalize_fleet(name: object) -> Fleet:
    """Return the entry of FLEETS that `name` means, such as "fhvhv" for "Uber"."""
    return FLEETS[parse_fleet(str(name))]

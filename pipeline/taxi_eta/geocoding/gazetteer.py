"""The gazetteer's tables and their file format. `taxi-eta-train gazetteer` builds the file.

Numeric columns are memoryviews, which Python indexes and bisects several times faster than NumPy
arrays. A column named `*_offsets` delimits groups of rows in another table: group i is the rows
from `offsets[i]` up to `offsets[i + 1]`.
"""

from collections.abc import Sequence
from enum import IntEnum
from pathlib import Path
from typing import IO, NamedTuple, get_type_hints

import numpy as np

GAZETTEER_PATH = Path(__file__).with_name("gazetteer.npz")

BOROUGHS = ("Manhattan", "Bronx", "Brooklyn", "Queens", "Staten Island")
MANHATTAN, BRONX, BROOKLYN, QUEENS, STATEN_ISLAND = range(len(BOROUGHS))
OUTSIDE_CITY = len(BOROUGHS)  # the borough index of a place outside the five boroughs


class NameRank(IntEnum):
    """How a key relates to a street. Within one borough, the lowest rank that matches wins."""

    OFFICIAL = 0
    SPECIAL_ADDRESS = 1  # a building's own address, such as 2 MetroTech Center
    ALIAS = 2
    LOCAL_ALIAS = 3  # an honorary or former name of a few blocks
    PARTIAL = 4  # lacks the street type or the direction


class PlaceKind(IntEnum):
    """Selects the rules by which a place's name is matched."""

    CURATED = 0
    NEIGHBORHOOD = 1
    HOTEL = 2
    INSTITUTION = 3  # a hospital, museum, theater or college
    STATION = 4
    OTHER = 5


class StreetKeys(NamedTuple):
    """Lookup keys of street names."""

    key: Sequence[str]
    link_offsets: Sequence[int]


class StreetLinks(NamedTuple):
    """For each key, the streets that it can mean."""

    street: Sequence[int]
    rank: Sequence[int]


class Streets(NamedTuple):
    """A street is the set of segments that have one name, official or not, in one borough."""

    borough: Sequence[int]
    range_offsets: Sequence[int]  # group 2 * street has the even numbers, and the next the odd
    corner_offsets: Sequence[int]


class Ranges(NamedTuple):
    """House number ranges, sorted by `low` in each group. Queens' 59-17 is stored as 5917."""

    low: Sequence[int]
    high: Sequence[int]
    max_high: Sequence[int]  # the cumulative maximum of `high` in the group
    segment: Sequence[int]
    side: Sequence[int]  # 1 for the left of the segment, -1 for the right, 0 for a single point
    is_hyphenated: Sequence[int]
    zip_code: Sequence[int]


class Segments(NamedTuple):
    """Polylines along which house numbers ascend."""

    label: Sequence[int]
    vertex_offsets: Sequence[int]


class Vertices(NamedTuple):
    latitude: Sequence[float]
    longitude: Sequence[float]
    fraction: Sequence[float]  # of the segment's length, from 0 to 1


class Corners(NamedTuple):
    """For each street, the nodes at which it meets another street on the same level."""

    node: Sequence[int]
    label: Sequence[int]  # the street's official name at the node


class Nodes(NamedTuple):
    latitude: Sequence[float]
    longitude: Sequence[float]
    zip_code: Sequence[int]


class Vocabulary(NamedTuple):
    street_label: Sequence[str]  # official names, formatted for display
    street_word: Sequence[str]  # every alphabetic token of a street name


class Places(NamedTuple):
    """One row per name of a place."""

    words: Sequence[str]  # from `make_place_words`, joined by spaces
    label: Sequence[str]
    kind: Sequence[int]
    borough: Sequence[int]
    latitude: Sequence[float]
    longitude: Sequence[float]


class Localities(NamedTuple):
    """Neighborhoods and nearby towns, which can follow an address."""

    tokens: Sequence[str]  # joined by spaces
    borough: Sequence[int]
    latitude: Sequence[float]
    longitude: Sequence[float]


class ZipCodes(NamedTuple):
    zip_code: Sequence[int]
    borough: Sequence[int]
    latitude: Sequence[float]
    longitude: Sequence[float]
    radius_meters: Sequence[float]  # from that point to the ZIP code's farthest addresses


class Gazetteer(NamedTuple):
    street_keys: StreetKeys
    street_links: StreetLinks
    streets: Streets
    ranges: Ranges
    segments: Segments
    vertices: Vertices
    corners: Corners
    nodes: Nodes
    vocabulary: Vocabulary
    places: Places
    localities: Localities
    zip_codes: ZipCodes


def get_borough_index(name: str) -> int:
    """Return the index of `name` in BOROUGHS, or OUTSIDE_CITY for one such as Newark's "EWR"."""
    return BOROUGHS.index(name) if name in BOROUGHS else OUTSIDE_CITY


def join_house_number(block: int, suffix: int) -> int:
    """Return the stored form of a hyphenated number. A rare suffix over 99 ends its block."""
    return 100 * block + min(suffix, 98 + suffix % 2)


def write_gazetteer(gazetteer: Gazetteer, file: IO[bytes]) -> None:
    """Write `gazetteer` as a compressed NumPy archive with one array per column."""
    arrays = {}
    for table_name, table in gazetteer._asdict().items():
        for column_name, column_type in get_type_hints(type(table)).items():
            values = getattr(table, column_name)
            if column_type == Sequence[str]:
                array = np.frombuffer("\n".join(values).encode(), np.uint8)
            else:
                array = np.array(values, np.int32 if column_type == Sequence[int] else np.float32)
            arrays[f"{table_name}.{column_name}"] = array
    np.savez_compressed(file, allow_pickle=False, **arrays)


def read_gazetteer(path: Path = GAZETTEER_PATH) -> Gazetteer:
    """Return the tables in the file at `path`."""
    tables = {}
    with np.load(path, allow_pickle=False) as archive:
        for table_name, table_type in get_type_hints(Gazetteer).items():
            arrays = (archive[f"{table_name}.{column_name}"] for column_name in table_type._fields)
            tables[table_name] = table_type(*map(_decode_column, arrays))
    return Gazetteer(**tables)


def _decode_column(array: np.ndarray) -> list[str] | memoryview:
    return array.tobytes().decode().split("\n") if array.dtype == np.uint8 else array.data

"""Builds the street tables: house number ranges, intersections and the keys of street names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain
from typing import Any, NamedTuple, TypeVar

import numpy as np
import polars as pl
import shapely
from scipy.spatial import KDTree

from taxi_eta.geocoding import gazetteer as tables
from taxi_eta.geocoding.gazetteer import (
    BOROUGHS,
    BRONX,
    MANHATTAN,
    QUEENS,
    NameRank,
    join_house_number,
)
from taxi_eta.geocoding.matches import METERS_PER_DEGREE_LATITUDE, METERS_PER_DEGREE_LONGITUDE
from taxi_eta.geocoding.normalization import (
    AND,
    DIRECTIONS,
    STREET_TYPES,
    Tokens,
    make_street_key,
    tokenize_name,
)
from taxi_eta_train.gazetteer.labels import format_street_name

_Table = TypeVar("_Table")

_METERS_PER_DEGREE = np.array([METERS_PER_DEGREE_LATITUDE, METERS_PER_DEGREE_LONGITUDE])
_SIMPLIFICATION_METERS = 5
_MAX_PLACEHOLDER_WIDTH = 100  # house numbers in a range whose low end is inferred
_MAX_STRAY_SEGMENTS = 2
_MIN_SHARED_NAME_SEGMENTS = 10
_MAX_LOCAL_ALIAS_CORNERS = 10
_SURNAME_PREFIXES = ("DE", "LA", "MAC", "MC", "VAN")  # the city writes "MAC DOUGAL"
_BUILT_STATUS = "2"
_ROAD_TYPES = (1, 2, 3, 4, 9)  # CSCL's rw_type: street, highway, bridge, tunnel, ramp
# Names of ramps, carriageways and paths, which nobody gives as a location.
_TECHNICAL_NAME = re.compile(
    r"\b(EN|ET|EXIT|ENTRANCE|RAMP|RP|ROADBED|RB|[NSEW]B|(NORTH|SOUTH|EAST|WEST)BOUND|PED|"
    r"PEDESTRIAN|OPAS|OVERPASS|BIKE|CONNECTOR|DRIVEWAY|UNNAMED)\b|^ALLEY$"
)


class _Range(NamedTuple):
    low: int
    high: int
    segment: int
    side: int
    is_hyphenated: bool
    zip_code: int


class _StreetName(NamedTuple):
    borough: int
    tokens: Tokens
    rank: NameRank


@dataclass
class _Street:
    ranges: list[_Range] = field(default_factory=list)
    corners: dict[int, int] = field(default_factory=dict)  # node -> label


class _Node(NamedTuple):
    latitude: float
    longitude: float
    level: int


class StreetTables(NamedTuple):
    """The fields of `Gazetteer` that describe streets."""

    street_keys: tables.StreetKeys
    street_links: tables.StreetLinks
    streets: tables.Streets
    ranges: tables.Ranges
    segments: tables.Segments
    vertices: tables.Vertices
    corners: tables.Corners
    nodes: tables.Nodes
    vocabulary: tables.Vocabulary


def build_street_tables(
    centerlines: pl.DataFrame,
    aliases: pl.DataFrame,
    special_addresses: pl.DataFrame,
    short_names: Mapping[str, Sequence[str]],
) -> StreetTables:
    """Return the street tables of the city's files, whose columns docs/addresses.md lists.

    `short_names` maps a street's name to other names that people use for it.
    """
    is_addressable = pl.col("rw_type").is_in(_ROAD_TYPES) | pl.any_horizontal(
        pl.col("l_high_hn", "r_high_hn").fill_null("0") != "0"
    )
    centerlines = centerlines.filter(pl.col("status") == _BUILT_STATUS, is_addressable)
    builder = _StreetTableBuilder()
    builder.add_centerlines(centerlines.sort("physicalid", maintain_order=True), aliases)
    builder.add_special_addresses(special_addresses, centerlines)
    return builder.build(short_names)


def transpose_rows(table_type: type[_Table], rows: Iterable[Sequence[Any]]) -> _Table:
    """Return a gazetteer table with the columns of `rows`."""
    return table_type(*map(list, zip(*rows, strict=True)))


class _StreetTableBuilder:
    def __init__(self) -> None:
        self._streets: dict[_StreetName, _Street] = defaultdict(_Street)
        self._labels: dict[str, int] = {}
        self._segment_labels: list[int] = []
        self._polylines: list[list[tuple[float, float, float]]] = []
        self._nodes: list[tuple[float, float, int]] = []

    def add_centerlines(self, centerlines: pl.DataFrame, aliases: pl.DataFrame) -> None:
        alias_names = _group_aliases(aliases, centerlines)
        range_ends = _group_range_ends(centerlines)
        visits: dict[_Node, list[tuple[list[_StreetName], int, int]]] = defaultdict(list)
        labels = {name: format_street_name(name) for name in centerlines["street"].unique()}
        for row in centerlines.iter_rows(named=True):
            borough, tokens = BOROUGHS.index(row["borough"]), tokenize_name(row["street"])
            names = [
                _StreetName(borough, alias, NameRank.ALIAS)
                for alias in alias_names.get(row["physicalid"], ())
                if make_street_key(alias) != make_street_key(tokens)
            ]
            if not _TECHNICAL_NAME.search(row["street"]):
                names.append(_StreetName(borough, tokens, NameRank.OFFICIAL))
            if not names:
                continue
            label = self._labels.setdefault(labels[row["street"]], len(self._labels))
            points = list(zip(row["latitude"], row["longitude"], strict=True))
            zip_code = int(row["l_zip"] or row["r_zip"] or 0)
            for point, level in ((points[0], row["from_level"]), (points[-1], row["to_level"])):
                visits[_Node(*point, level)].append((names, label, zip_code))
            street_range_ends = range_ends[row["borough"], row["street"]]
            if ranges := list(_parse_ranges(row, street_range_ends, segment=len(self._polylines))):
                self._add_segment(label, _simplify_polyline(points))
                for name in names:
                    self._streets[name].ranges += ranges

        for node, node_visits in visits.items():
            if len({label for _, label, _ in node_visits}) > 1:
                for names, label, _ in node_visits:
                    for name in names:
                        self._streets[name].corners.setdefault(len(self._nodes), label)
                self._nodes.append((node.latitude, node.longitude, node_visits[0][2]))

    def add_special_addresses(self, addresses: pl.DataFrame, centerlines: pl.DataFrame) -> None:
        """Add addresses that are single points. Each takes the ZIP code of the nearest segment."""
        zoned = centerlines.drop_nulls("l_zip")
        midpoints = zoned.select(pl.col("latitude", "longitude").list.mean()).to_numpy()
        points = addresses.select("latitude", "longitude").to_numpy()
        _, nearest = KDTree(midpoints * _METERS_PER_DEGREE).query(points * _METERS_PER_DEGREE)
        addresses = addresses.with_columns(zoned["l_zip"].gather(nearest).cast(pl.Int32))
        for row in addresses.iter_rows(named=True):
            borough = BOROUGHS.index(row["borough"])
            low, high = (_decode_special_number(row[end], borough) for end in ("low", "high"))
            if not 0 < low <= high:
                continue
            street = self._streets[
                _StreetName(borough, tokenize_name(row["street"]), NameRank.SPECIAL_ADDRESS)
            ]
            is_hyphenated = borough == QUEENS and low != row["low"]
            for start in {low, low + (high - low) % 2}:  # both parities, if the ends differ in it
                segment = len(self._polylines)
                street.ranges.append(_Range(start, high, segment, 0, is_hyphenated, row["l_zip"]))
            label = self._labels.setdefault(format_street_name(row["street"]), len(self._labels))
            self._add_segment(label, [(row["latitude"], row["longitude"], 0.0)])

    def build(self, short_names: Mapping[str, Sequence[str]]) -> StreetTables:
        names = sorted(self._streets)
        streets = [self._streets[name] for name in names]
        for index, (name, street) in enumerate(zip(names, streets, strict=True)):
            if name.rank == NameRank.ALIAS and len(street.corners) <= _MAX_LOCAL_ALIAS_CORNERS:
                names[index] = name._replace(rank=NameRank.LOCAL_ALIAS)
        range_groups = [
            sorted({item for item in street.ranges if item.low % 2 == parity})
            for street in streets
            for parity in (0, 1)
        ]
        range_rows = (
            (item.low, item.high, max_high, *item[2:])
            for group in range_groups
            for item, max_high in zip(group, accumulate((r.high for r in group), max), strict=True)
        )
        corner_groups = [sorted(street.corners.items()) for street in streets]
        links = _link_keys(names, short_names)
        words = {token for name in names for token in name.tokens}
        words |= {"".join(name.tokens[:2]) for name in names if name.tokens[0] in _SURNAME_PREFIXES}
        return StreetTables(
            tables.StreetKeys(list(links), _compute_offsets(links.values())),
            transpose_rows(tables.StreetLinks, chain(*links.values())),
            tables.Streets(
                [name.borough for name in names],
                _compute_offsets(range_groups),
                _compute_offsets(corner_groups),
            ),
            transpose_rows(tables.Ranges, range_rows),
            tables.Segments(self._segment_labels, _compute_offsets(self._polylines)),
            transpose_rows(tables.Vertices, chain(*self._polylines)),
            transpose_rows(tables.Corners, chain(*corner_groups)),
            transpose_rows(tables.Nodes, self._nodes),
            tables.Vocabulary(list(self._labels), sorted(filter(str.isalpha, words))),
        )

    def _add_segment(self, label: int, polyline: list[tuple[float, float, float]]) -> None:
        self._segment_labels.append(label)
        self._polylines.append(polyline)


def _group_aliases(aliases: pl.DataFrame, centerlines: pl.DataFrame) -> dict[int, set[Tokens]]:
    """Return the other names of each segment, by its physical id.

    The source also gives a street's name to a segment or two of many unrelated streets: "West 110
    Street" is on a block of West 84 Street. Such a short run is kept only if it is most of its
    street, or if the alias has no long run. Another street's official name needs a longer run.
    """
    segments = centerlines.select(
        "physicalid", "borough", "street", street_length=pl.len().over("borough", "street")
    )
    alias_number, street_number = (pl.col(c).str.extract(r"(\d+)") for c in ("alias", "street"))
    run_length = pl.col("run_length")  # lengths are counts of segments
    official_keys = (
        segments.select("borough", "street")
        .unique()
        .select("borough", key=_compute_keys("street"), is_official=True)
        .unique()
    )
    has_no_long_run = run_length.max().over("alias", "borough") <= 2 * _MAX_STRAY_SEGMENTS
    is_long_enough = (
        pl.when("is_official")
        .then(run_length >= _MIN_SHARED_NAME_SEGMENTS)
        .otherwise((run_length > _MAX_STRAY_SEGMENTS) | has_no_long_run)
    )
    links = (
        aliases.filter(~pl.col("alias").str.contains(_TECHNICAL_NAME.pattern))
        .with_columns(key=_compute_keys("alias"))
        .explode("physicalids")
        .join(segments, left_on="physicalids", right_on="physicalid")
        .join(official_keys, on=["borough", "key"], how="left")
        .filter((alias_number == street_number).fill_null(True))
        .with_columns(run_length=pl.len().over("alias", "borough", "street"))
        .filter(is_long_enough | (2 * run_length > pl.col("street_length")))
        .group_by("alias")
        .agg("physicalids")
    )
    names = defaultdict(set)
    for alias, physical_ids in links.iter_rows():
        tokens = tokenize_name(alias)
        for physical_id in physical_ids:
            names[physical_id].add(tokens)
    return names


def _compute_keys(column: str) -> pl.Expr:
    return pl.col(column).map_elements(lambda name: make_street_key(tokenize_name(name)), pl.String)


def _group_range_ends(centerlines: pl.DataFrame) -> dict[tuple[str, str], set[int]]:
    """Return the high end of every range, by borough and street."""
    ends: dict[tuple[str, str], set[int]] = defaultdict(set)
    for borough, street, *highs in centerlines[
        "borough", "street", "l_high_hn", "r_high_hn"
    ].iter_rows():
        ends[borough, street].update(map(_parse_number, highs))
    return ends


def _parse_ranges(row: Mapping[str, Any], range_ends: set[int], segment: int) -> Iterator[_Range]:
    """Yield the range on each side of a centerline. `range_ends` are those of its whole street."""
    for prefix, opposite_prefix, side in (("l", "r", 1), ("r", "l", -1)):
        high_text = row[f"{prefix}_high_hn"] or "0"
        is_hyphenated = "-" in high_text
        low, high = _parse_number(row[f"{prefix}_low_hn"]), _parse_number(high_text)
        # Outside Queens, hyphenated numbers mark lamp posts in parks.
        if not high or (is_hyphenated and row["borough"] != BOROUGHS[QUEENS]):
            continue
        if not 0 < low <= high:  # 0 is a placeholder: the range starts after the previous one
            earlier = range(high - 2, max(high - _MAX_PLACEHOLDER_WIDTH - 1, 0), -2)
            low = next((end + 2 for end in earlier if end in range_ends), high - high % 100 or 1)
        low += (high - low) % 2
        zip_code = int(row[f"{prefix}_zip"] or row[f"{opposite_prefix}_zip"] or 0)
        yield _Range(low, high, segment, side, is_hyphenated, zip_code)


def _parse_number(text: str | None) -> int:
    """Return a centerline's house number as an integer: "59-017" gives 5917."""
    block, _, suffix = (text or "0").partition("-")
    return join_house_number(int(block), int(suffix)) if suffix else int(block)


def _decode_special_number(number: int, borough: int) -> int:
    """Return a special address's number as `_parse_number` would: 59017 gives 5917."""
    block, suffix = divmod(number, 1000)
    is_hyphenated = block >= 10 or (borough == QUEENS and block > 0 and suffix < 100)
    return join_house_number(block, suffix) if is_hyphenated else number


def _simplify_polyline(points: Sequence[tuple[float, float]]) -> list[tuple[float, float, float]]:
    """Return the latitude, longitude and fraction of the length of each remaining vertex."""
    meters = np.array(points) * _METERS_PER_DEGREE
    if len(points) > 2:
        meters = shapely.get_coordinates(
            shapely.LineString(meters).simplify(_SIMPLIFICATION_METERS)
        )
    distances = np.concatenate([[0], np.hypot(*np.diff(meters, axis=0).T).cumsum()])
    fractions = distances / distances[-1] if distances[-1] else np.linspace(0, 1, len(meters))
    return np.column_stack([meters / _METERS_PER_DEGREE, fractions]).tolist()


def _link_keys(
    names: Sequence[_StreetName], short_names: Mapping[str, Sequence[str]]
) -> dict[str, list[tuple[int, NameRank]]]:
    """Return, for each key in sorted order, its streets and their ranks in ascending rank."""
    synonyms = {
        tokenize_name(name): list(map(tokenize_name, other)) for name, other in short_names.items()
    }
    ranks: dict[str, dict[int, NameRank]] = defaultdict(dict)
    for street, name in enumerate(names):
        spellings = [
            name,
            *(name._replace(tokens=t, rank=NameRank.ALIAS) for t in synonyms.get(name.tokens, ())),
        ]
        for spelling in spellings:
            for tokens, rank in _list_name_variants(spelling):
                street_ranks = ranks[make_street_key(tokens)]
                street_ranks[street] = min(rank, street_ranks.get(street, rank))
    return {key: sorted(ranks[key].items(), key=lambda link: link[1]) for key in sorted(ranks)}


def _list_name_variants(name: _StreetName) -> Iterator[tuple[Tokens, NameRank]]:
    """Yield the name, and its forms without the direction, the street type or both."""
    tokens = name.tokens
    if AND in tokens:
        return
    yield tokens, name.rank
    undirected = tokens
    if len(tokens) > 2 and tokens[0] in DIRECTIONS:
        undirected = tokens[1:]
        # "42nd St" is how people name W 42nd St, so Brooklyn's must not outrank it.
        is_crosstown = name.borough in (MANHATTAN, BRONX) and undirected[0].isdigit()
        yield undirected, NameRank.ALIAS if is_crosstown else NameRank.PARTIAL
        yield (*undirected, tokens[0]), NameRank.PARTIAL
    elif len(tokens) > 2 and tokens[-1] in DIRECTIONS and tokens[-2] in STREET_TYPES:
        undirected = tokens[:-1]
        yield undirected, NameRank.PARTIAL
        yield (tokens[-1], *undirected), NameRank.PARTIAL
    for form in {tokens, undirected}:
        # "Park Ave Plaza" must not shorten to "Park Ave".
        has_one_type = len(form) > 1 and form[-1] in STREET_TYPES and form[-2] not in STREET_TYPES
        if has_one_type and not DIRECTIONS.issuperset(form[:-1]):
            yield form[:-1], NameRank.PARTIAL
    if len(tokens) == 1:  # "Broadway St", "Bowery St"
        yield from (((*tokens, street_type), NameRank.PARTIAL) for street_type in ("ST", "AVE"))


def _compute_offsets(groups: Iterable[Sequence[object]]) -> list[int]:
    return [0, *accumulate(map(len, groups))]

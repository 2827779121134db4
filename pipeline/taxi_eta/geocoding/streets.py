"""Lookups in the gazetteer's street tables: names, house numbers and intersections."""

import math
from bisect import bisect_right
from functools import lru_cache
from typing import NamedTuple

from taxi_eta.geocoding.gazetteer import BOROUGHS, Gazetteer
from taxi_eta.geocoding.matches import (
    METERS_PER_DEGREE_LATITUDE,
    METERS_PER_DEGREE_LONGITUDE,
    Match,
)

# Zone boundaries run along streets, so an address must be off the centerline, on its own side.
_SETBACK_METERS = 15
_MAX_NUMBER_GAP = 20  # from a house number in no range to the nearest range


class StreetLink(NamedTuple):
    """A street that a name can mean."""

    rank: int  # a NameRank
    street: int
    borough: int


class StreetIndex:
    def __init__(self, gazetteer: Gazetteer) -> None:
        self._gazetteer = gazetteer
        self._labels = gazetteer.vocabulary.street_label
        self._range_offsets = gazetteer.streets.range_offsets
        self._range_bounds = gazetteer.ranges.low, gazetteer.ranges.high, gazetteer.ranges.max_high
        keys = gazetteer.street_keys.key
        self.key_indices = dict(zip(keys, range(len(keys)), strict=True))
        self.get_links = lru_cache(maxsize=2**15)(self._get_links)
        self._get_corners = lru_cache(maxsize=2**14)(self._read_corners)

    def find_addresses(self, street: int, borough: int, number: int) -> list[Match]:
        """Return a match for each range of `street` that contains the house `number`."""
        lows, highs, max_highs = self._range_bounds
        offsets = self._range_offsets
        group = 2 * street + number % 2
        start = offsets[group]
        row = bisect_right(lows, number, start, offsets[group + 1]) - 1
        matches = []
        while row >= start and max_highs[row] >= number:
            if highs[row] >= number:
                matches.append(self._interpolate_address(row, borough, number))
            row -= 1
        return matches

    def find_nearby_addresses(self, street: int, borough: int, number: int) -> list[Match]:
        """Return the addresses on `street` whose number is nearest to `number`, on either side."""
        for gap in range(1, _MAX_NUMBER_GAP + 1):
            for nearby_number in (number - gap, number + gap):
                if matches := self.find_addresses(street, borough, nearby_number):
                    return [match._replace(match_type="nearby_address") for match in matches]
        return []

    def find_intersections(self, street: int, cross_street: int, borough: int) -> list[Match]:
        """Return a match for each node at which the two streets meet."""
        corners, cross_corners = self._get_corners(street), self._get_corners(cross_street)
        nodes = self._gazetteer.nodes
        matches = []
        for node in sorted(corners.keys() & cross_corners.keys()):
            if corners[node] != cross_corners[node]:  # else they are two names of one street
                names = f"{self._labels[corners[node]]} & {self._labels[cross_corners[node]]}"
                label = f"{names}, {BOROUGHS[borough]}"
                point = nodes.latitude[node], nodes.longitude[node]
                matches.append(Match(*point, label, "intersection", borough, nodes.zip_code[node]))
        return matches

    def _get_links(self, key: str) -> tuple[StreetLink, ...]:
        """Return the streets that `key` can mean, in ascending order of rank."""
        if (index := self.key_indices.get(key)) is None:
            return ()
        offsets, links = self._gazetteer.street_keys.link_offsets, self._gazetteer.street_links
        boroughs = self._gazetteer.streets.borough
        return tuple(
            StreetLink(links.rank[row], links.street[row], boroughs[links.street[row]])
            for row in range(offsets[index], offsets[index + 1])
        )

    def _read_corners(self, street: int) -> dict[int, int]:
        """Return a mapping from each node of `street` to the index of its label there."""
        offsets, corners = self._gazetteer.streets.corner_offsets, self._gazetteer.corners
        rows = slice(offsets[street], offsets[street + 1])
        return dict(zip(corners.node[rows], corners.label[rows], strict=True))

    def _interpolate_address(self, row: int, borough: int, number: int) -> Match:
        """Return the location of the house `number` in the range at `row`."""
        lows, highs, _, segments, sides, is_hyphenated, zip_codes = self._gazetteer.ranges
        labels, vertex_offsets = self._gazetteer.segments
        latitudes, longitudes, fractions = self._gazetteer.vertices
        segment = segments[row]
        vertex = vertex_offsets[segment]
        if side := sides[row]:
            # Each house number takes an equal share of the segment, and lies at its center.
            low = lows[row]
            fraction = (number - low + 1) / (highs[row] - low + 2)
            while (end_fraction := fractions[vertex + 1]) < fraction:
                vertex += 1
            start_fraction = fractions[vertex]
            weight = (fraction - start_fraction) / (end_fraction - start_fraction)
            latitude, longitude = latitudes[vertex], longitudes[vertex]
            north = (latitudes[vertex + 1] - latitude) * METERS_PER_DEGREE_LATITUDE
            east = (longitudes[vertex + 1] - longitude) * METERS_PER_DEGREE_LONGITUDE
            setback = side * _SETBACK_METERS / (math.hypot(north, east) or math.inf)
            latitude += (weight * north + setback * east) / METERS_PER_DEGREE_LATITUDE
            longitude += (weight * east - setback * north) / METERS_PER_DEGREE_LONGITUDE
        else:
            latitude, longitude = latitudes[vertex], longitudes[vertex]
        house = f"{number // 100}-{number % 100:02}" if is_hyphenated[row] else number
        zip_code = zip_codes[row]
        label = f"{house} {self._labels[labels[segment]]}, {BOROUGHS[borough]}, NY {zip_code}"
        return Match(latitude, longitude, label, "address", borough, zip_code)

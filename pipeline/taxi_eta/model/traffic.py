"""The traffic index: a factor on the models' predictions, by day, area and time of the week.

It can be forecast, inspected and corrected without refitting the models. Times are minutes and days
are day numbers, both since 1970 on New York's wall clock. Arguments are arrays of equal length for
a batch, or plain integers for one request.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from taxi_eta.bundle.format import Bundle, serialize_arrays, serialize_npz
from taxi_eta.bundle.layout import IntOrArray
from taxi_eta.domain.areas import AREAS, PERIOD_OF_HOUR, PERIODS, WEEK_SEGMENTS
from taxi_eta.domain.days import TRAFFIC_DAY_START, to_calendar_rows
from taxi_eta.domain.fleets import FLEETS
from taxi_eta.domain.requests import MISSING_PASSENGER_COUNT
from taxi_eta.domain.zones import N_PAIRS

HOURS_PER_WEEK = 7 * 24
CORRECTION_FILE = "correction_{}.npz"  # one per updated fleet

_EPOCH_HOUR_OF_WEEK = 3 * 24  # 1970 began on a Thursday
_RAMP_MINUTES = 20  # a correction is interpolated over this span around each whole hour

Indices = int | np.ndarray


def to_hour_of_week(hour: IntOrArray) -> IntOrArray:
    """Return the hours since Monday 00:00, for `hour` counted from the start of 1970."""
    return (hour + _EPOCH_HOUR_OF_WEEK) % HOURS_PER_WEEK


class Correction(NamedTuple):
    """What updates add to one fleet's log durations, and multiply its interval scale by.

    Row 0 is neutral, and each later row applies from its first day until the next row's. A pair
    deviates from its area by a low-rank term, `pair_factors.T @ hour_factors`, in every row but 0.
    """

    first_days: np.ndarray  # [row - 1] calendar days
    log_levels: np.ndarray  # [row, area, hour of the week]
    interval_scales: np.ndarray  # [row]
    pair_factors: np.ndarray  # [rank, pair]
    hour_factors: np.ndarray  # [rank, hour of the week]
    flex_fare_log_levels: np.ndarray  # [pair] added for the TLC's trips with no passenger count

    @classmethod
    def make_neutral(cls) -> Self:
        """Return the correction that changes no prediction."""
        return cls(
            first_days=np.zeros(0, np.intp),
            log_levels=np.zeros((1, len(AREAS), HOURS_PER_WEEK), np.float32),
            interval_scales=np.ones(1),
            pair_factors=np.zeros((0, N_PAIRS), np.float32),
            hour_factors=np.zeros((0, HOURS_PER_WEEK)),
            flex_fare_log_levels=np.zeros(N_PAIRS, np.float32),
        )

    @classmethod
    def from_bundle(cls, bundle: Bundle, file_name: str) -> Self:
        arrays = bundle.load_npz(file_name)
        return cls(
            first_days=arrays["first_days"],
            log_levels=arrays["levels"],
            interval_scales=arrays["widenings"],
            pair_factors=arrays["pair_factors"],
            hour_factors=arrays["hour_factors"],
            flex_fare_log_levels=arrays["no_count"],
        )

    def serialize(self) -> bytes:
        return serialize_npz(
            {
                "first_days": self.first_days,
                "levels": self.log_levels,
                "widenings": self.interval_scales,
                "pair_factors": self.pair_factors,
                "hour_factors": self.hour_factors,
                "no_count": self.flex_fare_log_levels,
            }
        )

    def get_row(self, day: Indices) -> np.ndarray:
        """Return the row that applies on `day`."""
        return self.first_days.searchsorted(day, "right")

    def compute_log_level(
        self, area: Indices, pair: Indices, time: Indices, passengers: Indices
    ) -> np.ndarray:
        """Return the log of the factor on each request's prediction."""
        pair_factors = [factors[pair] for factors in self.pair_factors]
        flex_fare_term = (passengers == MISSING_PASSENGER_COUNT) * self.flex_fare_log_levels[pair]

        def compute_for_hour(hour: Indices) -> np.ndarray:
            row = self.get_row(hour // 24)
            hour_of_week = to_hour_of_week(hour)  # type: ignore[type-var]
            pair_term = sum(
                pair_factor * hour_factors[hour_of_week]
                for pair_factor, hour_factors in zip(pair_factors, self.hour_factors, strict=True)
            )
            area_term = self.log_levels[row, area, hour_of_week]
            return area_term + (row > 0) * (pair_term + flex_fare_term)

        hour, minutes_into_ramp = divmod(time + _RAMP_MINUTES // 2, 60)
        previous, current = compute_for_hour(hour - 1), compute_for_hour(hour)
        return previous + np.minimum(minutes_into_ramp / _RAMP_MINUTES, 1) * (current - previous)


@dataclass(frozen=True)
class TrafficIndex:
    """The trained index of every fleet, and the corrections of the updated fleets."""

    levels: np.ndarray  # [row] LEVELS records
    pair_levels: np.ndarray  # [pair] a log level, added to that of the pair's area
    areas: np.ndarray  # [pair] an index into AREAS
    calendar: np.ndarray  # [calendar row] CALENDAR records
    corrections: Mapping[int, Correction] = field(default_factory=dict)  # by index into FLEETS

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> Self:
        corrections = {
            fleet_index: Correction.from_bundle(bundle, file_name)
            for fleet_index, fleet in enumerate(FLEETS)
            if (file_name := CORRECTION_FILE.format(fleet)) in bundle.files
        }
        return cls(
            levels=bundle.load_array("levels"),
            pair_levels=bundle.load_array("pair_levels"),
            areas=bundle.load_array("areas"),
            calendar=bundle.load_array("calendar"),
            corrections=corrections,
        )

    def serialize(self) -> dict[str, bytes]:
        """Return the trained arrays' files, by name. `update` writes the corrections."""
        return serialize_arrays(
            {
                "levels": self.levels,
                "pair_levels": self.pair_levels,
                "areas": self.areas,
                "calendar": self.calendar,
            }
        )

    def compute_log_level(
        self, pair: Indices, time: Indices, fleet: Indices = 0, passengers: Indices = 1
    ) -> np.ndarray:
        """Return the log of the index, corrections included, interpolated between whole hours."""
        minute = time - TRAFFIC_DAY_START
        hour = minute // 60
        area_offset = self._area_offsets[pair]
        current = self._flat_log_levels[self._get_hour_offset(hour) + area_offset]
        following = self._flat_log_levels[self._get_hour_offset(hour + 1) + area_offset]
        area_level = current + (minute - hour * 60) / 60 * (following - current)
        trained_level = area_level + self.pair_levels[pair]
        if not self.corrections:
            return trained_level
        return trained_level + self.compute_log_correction(pair, time, fleet, passengers)

    def compute_log_correction(
        self, pair: Indices, time: Indices, fleet: Indices, passengers: Indices
    ) -> np.ndarray | float:
        """Return the part of the log level that comes from updates."""
        return sum(
            is_of_fleet * correction.compute_log_level(self.areas[pair], pair, time, passengers)
            for fleet_index, correction in self.corrections.items()
            if np.count_nonzero(is_of_fleet := fleet == fleet_index)
        )

    def get_interval_scale(self, day: Indices, fleet: Indices = 0) -> np.ndarray:
        """Return the factor on log(p10 or p90 / prediction) on the traffic day `day`."""
        trained_scale = self.levels["widening"][self.get_level_row(day)]
        return trained_scale * self.get_interval_correction(day, fleet)

    def get_interval_correction(self, day: Indices, fleet: Indices) -> np.ndarray | float:
        """Return the part of the interval scale that comes from updates."""
        return math.prod(
            correction.interval_scales[correction.get_row(day) * (fleet == fleet_index)]
            for fleet_index, correction in self.corrections.items()  # other fleets get row 0
        )

    def get_calendar_event(self, day: Indices) -> np.ndarray:
        """Return an index into the manifest's `occasions`, which is 0 on an ordinary day."""
        return self.calendar["occasion"][to_calendar_rows(day)]  # type: ignore[type-var]

    def get_level_row(self, day: Indices) -> np.ndarray:
        """Return the row of `levels` that applies on the traffic day `day`."""
        return self._row_boundaries.searchsorted(day, "right")

    def get_week_segment(self, day: Indices, hour: Indices) -> np.ndarray:
        """Return an index into WEEK_SEGMENTS, for a traffic day and the hours since it began."""
        rows = to_calendar_rows(day)  # type: ignore[type-var]
        return self._first_segments[rows] + PERIOD_OF_HOUR[hour]

    def _get_hour_offset(self, hour: Indices) -> np.ndarray:
        """Return area 0's index in `_flat_log_levels`, for hours since traffic day 0 began."""
        if isinstance(hour, np.ndarray) and len(hour) and np.ptp(hour) < len(hour) // 4:
            first_hour = hour.min()  # a batch spans few hours, so look each up only once
            return self._get_hour_offset(np.arange(first_hour, hour.max() + 1))[hour - first_hour]
        day = hour // 24
        row_offset = self.get_level_row(day) * (len(AREAS) * len(WEEK_SEGMENTS))
        return row_offset + self.get_week_segment(day, hour - day * 24)

    # Record arrays are slow to index, so scoring reads these contiguous copies.

    @cached_property
    def _flat_log_levels(self) -> np.ndarray:
        return self.levels["log_level"].astype(np.float64).ravel()

    @cached_property
    def _row_boundaries(self) -> np.ndarray:
        return self.levels["first_day"][1:].astype(np.intp)

    @cached_property
    def _area_offsets(self) -> np.ndarray:
        return self.areas.astype(np.intp) * len(WEEK_SEGMENTS)

    @cached_property
    def _first_segments(self) -> np.ndarray:
        return self.calendar["day_off"] * len(PERIODS)

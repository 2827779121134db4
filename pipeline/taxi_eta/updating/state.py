"""What a bundle stores for later updates: the sampled trips' residuals."""

from typing import NamedTuple, Self

import numpy as np

from taxi_eta.bundle.format import Bundle, serialize_npz
from taxi_eta.bundle.lineage import get_date_ranges
from taxi_eta.domain.days import MINUTES_PER_DAY, to_day_number
from taxi_eta.domain.fleets import FLEETS
from taxi_eta.domain.requests import MISSING_PASSENGER_COUNT
from taxi_eta.model.traffic import CORRECTION_FILE, Correction, TrafficIndex
from taxi_eta.updating.sampling import HASH_BITS

SAMPLE_FILE = "update_sample.npz"
MAX_DAYS_BEFORE_TRAINING_END = 180

# Formats 2 and 3 stored a filter state in place of a sample, so their trips cannot be refitted.
# Their correction becomes the initial value of every later fit.
_FILTER_STATE_FILE = "evidence_{}.npz"
_KEY_SKETCH_FILE, _SKETCH_HASH_BITS = "ledger.npz", 44
_INITIAL_CORRECTION_FILE = "initial_correction_{}.npz"

# The keys and types of SAMPLE_FILE, in the order of TripResiduals' fields.
_STORED_TYPES = {
    "key": np.int64,
    "pair": np.int32,
    "time": np.int32,
    "fleet": np.int8,
    "is_flex_fare": np.bool_,
    "seconds": np.float32,
    "miles": np.float16,
    "log_residual": np.float16,
    "lower_width": np.float16,
    "upper_width": np.float16,
}


def _to_stored_types(arrays: tuple[np.ndarray, ...]) -> list[np.ndarray]:
    return [np.asarray(a, dtype) for a, dtype in zip(arrays, _STORED_TYPES.values(), strict=True)]


class TripResiduals(NamedTuple):
    """Trips compared with the bundle's uncorrected predictions. Every array is [trip]."""

    key: np.ndarray  # from compute_trip_keys
    pair: np.ndarray
    time: np.ndarray  # minutes since 1970
    fleet: np.ndarray
    is_flex_fare: np.ndarray
    seconds: np.ndarray
    miles: np.ndarray  # NaN if unknown
    log_residual: np.ndarray  # log(seconds / prediction)
    lower_width: np.ndarray  # log(prediction / p10)
    upper_width: np.ndarray  # log(p90 / prediction)

    @classmethod
    def from_arrays(cls, *arrays: np.ndarray) -> Self:
        """Round `arrays` to the stored precision, so that new and stored trips are fitted alike."""
        stored = _to_stored_types(arrays)
        return cls(*(a.astype(np.float32) if a.dtype == np.float16 else a for a in stored))

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> Self:
        stored = bundle.load_npz(SAMPLE_FILE) if SAMPLE_FILE in bundle.files else {}
        return cls.from_arrays(*(stored[key] if stored else np.zeros(0) for key in _STORED_TYPES))

    def serialize(self) -> bytes:
        stored = _to_stored_types(self)
        return serialize_npz(dict(zip(_STORED_TYPES, stored, strict=True)))

    @property
    def day(self) -> np.ndarray:
        return self.time // MINUTES_PER_DAY

    @property
    def passengers(self) -> np.ndarray:
        return np.where(self.is_flex_fare, MISSING_PASSENGER_COUNT, 1)

    def take(self, rows: np.ndarray) -> Self:
        """Return the trips at `rows`, a mask or indices."""
        return type(self)(*(values[rows] for values in self))

    def union(self, other: Self) -> Self:
        """Return the distinct trips of both, sorted by key."""
        both = type(self)(*map(np.concatenate, zip(self, other, strict=True)))
        return both.take(np.unique(both.key, return_index=True)[1])

    def subtract_corrections(self, traffic: TrafficIndex) -> np.ndarray:
        """Return the log residuals that remain after the corrections of `traffic`."""
        requests = self.pair, self.time, self.fleet, self.passengers
        return self.log_residual - traffic.compute_log_correction(*requests)

    def compute_conformity_scores(self, log_residuals: np.ndarray) -> np.ndarray:
        """Return the smallest interval scale at which [p10, p90] contains `log_residuals`."""
        return np.maximum(log_residuals / self.upper_width, -log_residuals / self.lower_width)


def get_earliest_update_day(bundle: Bundle, fleet: str) -> int:
    """Return the number of the first day whose trips of `fleet` an update accepts."""
    training_end = to_day_number(get_date_ranges(bundle.manifest)[0].last_day)
    if _FILTER_STATE_FILE.format(fleet) in bundle.files:
        # The last day of trips that were representative of the fleet, or else the training's end.
        filtered_through = int(bundle.load_npz(_FILTER_STATE_FILE.format(fleet))["last_days"][1])
        if filtered_through > training_end:
            return filtered_through + 1
    return training_end - MAX_DAYS_BEFORE_TRAINING_END


def detect_repeated_trips(bundle: Bundle, keys: np.ndarray, stored_keys: np.ndarray) -> np.ndarray:
    """Return a mask of the `keys` that `bundle`, whose sample is `stored_keys`, has learned."""
    is_repeated = np.isin(keys, stored_keys)
    if _KEY_SKETCH_FILE in bundle.files:
        # Formats 2 and 3 kept 256 keys per fleet and day, so one match stands for its whole day.
        sketch = bundle.load_npz(_KEY_SKETCH_FILE)["sketch"] >> (_SKETCH_HASH_BITS - HASH_BITS)
        matches = np.intersect1d(keys, sketch.astype(np.int64))
        is_repeated |= np.isin(keys >> HASH_BITS, matches >> HASH_BITS)
    return is_repeated


def get_initial_correction_files(bundle: Bundle) -> dict[str, bytes]:
    """Return the files that the first update of a format 2 or 3 `bundle` must add."""
    return {
        _INITIAL_CORRECTION_FILE.format(fleet): bundle.read(CORRECTION_FILE.format(fleet))
        for fleet in FLEETS
        if CORRECTION_FILE.format(fleet) in bundle.files and SAMPLE_FILE not in bundle.files
    }


def load_initial_correction(bundle: Bundle, fleet: str) -> Correction:
    """Return the correction from which the fit of `fleet` starts."""
    pattern = _INITIAL_CORRECTION_FILE if SAMPLE_FILE in bundle.files else CORRECTION_FILE
    if (file_name := pattern.format(fleet)) in bundle.files:
        return Correction.from_bundle(bundle, file_name)
    return Correction.make_neutral()

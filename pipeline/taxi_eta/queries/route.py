"""A pickup, a dropoff and a vehicle, which queries evaluate at many times."""

import datetime as dt
from typing import NamedTuple, TypedDict

import numpy as np

from taxi_eta.domain.days import MINUTES_PER_DAY
from taxi_eta.domain.fleets import FLEETS, Fleet, normalize_fleet
from taxi_eta.domain.points import NO_POINT
from taxi_eta.domain.requests import MAX_PASSENGERS, ParsedBatch, RequestBatch, to_pair_index
from taxi_eta.queries.locations import (
    ZONES_WITHOUT_ROAD_ACCESS,
    LocationLike,
    resolve_location,
)
from taxi_eta.scoring.scorer import Scorer, get_default_scorer
from taxi_eta.system.errors import BadQuestion

# With fewer trips between its zones, a prediction depends mostly on other routes.
MIN_TRAINING_TRIPS = 10


class RouteOptions(TypedDict, total=False):
    """The keyword arguments that every query takes."""

    fleet: Fleet
    passengers: int
    scorer: Scorer | None


class Vehicle(NamedTuple):
    """A validated fleet and passenger count."""

    fleet: Fleet
    passengers: int

    @property
    def fleet_index(self) -> int:
        return FLEETS.index(self.fleet)

    def format_suffix(self) -> str:
        """Return text such as ", green fleet", which is empty for a yellow taxi with one rider."""
        fleet = "" if self.fleet == "yellow" else f", {self.fleet} fleet"
        return fleet + ("" if self.passengers == 1 else f", {self.passengers} passengers")


def parse_vehicle(fleet: str, passengers: int) -> Vehicle:
    """Return the vehicle. Raise BadQuestion if `fleet` or `passengers` is invalid."""
    if passengers not in range(MAX_PASSENGERS + 1):
        raise BadQuestion(f"passengers {passengers!r} is not a count from 0 to {MAX_PASSENGERS}")
    try:
        return Vehicle(normalize_fleet(str(fleet)), int(passengers))
    except ValueError as error:
        raise BadQuestion(str(error)) from error


class Route:
    """A trip between two locations: zones, addresses, named places or (latitude, longitude).

    In its methods, `minutes` count from 1970-01-01 on New York's wall clock.
    """

    def __init__(
        self,
        pickup: LocationLike,
        dropoff: LocationLike,
        *,
        fleet: Fleet = "yellow",
        passengers: int = 1,
        scorer: Scorer | None = None,
    ) -> None:
        self.scorer = scorer or get_default_scorer()
        self.pickup = resolve_location(pickup, self.scorer.zones)
        self.dropoff = resolve_location(dropoff, self.scorer.zones)
        self.pickup_zone, self.dropoff_zone = self.pickup.zone, self.dropoff.zone
        self.vehicle = parse_vehicle(fleet, passengers)
        self.fleet, self.passengers = self.vehicle
        self.has_points = bool(self.pickup.point or self.dropoff.point)
        self._pair = to_pair_index(self.pickup_zone, self.dropoff_zone)

    def __str__(self) -> str:
        return f"{self.pickup} to {self.dropoff}"

    def __repr__(self) -> str:
        return f"<Route {self}>"

    @property
    def training_trips(self) -> int:
        return int(self.scorer.pairs["trips"][self.pickup_zone, self.dropoff_zone])

    @property
    def has_few_trips(self) -> bool:
        return self.training_trips < MIN_TRAINING_TRIPS

    @property
    def has_road_access(self) -> bool:
        return ZONES_WITHOUT_ROAD_ACCESS.isdisjoint((self.pickup_zone, self.dropoff_zone))

    def drop_points(self) -> "Route":
        """Return the route between the same zones, without coordinates."""
        zones = self.pickup_zone, self.dropoff_zone
        return Route(*zones, fleet=self.fleet, passengers=self.passengers, scorer=self.scorer)

    def request(self, time: object) -> dict[str, object]:
        """Return a request for `predict` or `estimate`. It omits a zone that has a point."""
        request = {"requested_at": time, "passenger_count": self.passengers, "fleet": self.fleet}
        for prefix, location in (("pickup", self.pickup), ("dropoff", self.dropoff)):
            if location.point:
                request[f"{prefix}_latitude"], request[f"{prefix}_longitude"] = location.point
            else:
                request[f"{prefix}_zone"] = location.zone
        return request

    def to_parsed_batch(self, time: dt.datetime) -> ParsedBatch:
        """Return a batch of one row: this route at `time`."""
        return ParsedBatch(
            np.array([self.pickup_zone]),
            np.array([self.dropoff_zone]),
            np.array([time.replace(tzinfo=None)], "datetime64[ms]"),
            self.vehicle.fleet_index,
            self.passengers,
            self._repeat_points(1),
        )

    def predict_miles(self, time: dt.datetime) -> float:
        """Return the typical driven distance of a trip that starts at `time`."""
        requests = self.to_parsed_batch(time).to_requests()
        columns = "prediction", "distance_miles"
        return self.scorer.predictor.predict_batch(requests, columns)[-1].item()

    def predict_seconds(self, minutes: np.ndarray) -> np.ndarray:
        """Return the durations of trips that start at `minutes`, in the same shape."""
        pair, time, fleet, passengers = np.broadcast_arrays(
            self._pair, minutes.ravel(), self.vehicle.fleet_index, self.passengers
        )
        requests = RequestBatch(pair, time, fleet, passengers, self._repeat_points(minutes.size))
        return self.scorer.predictor.predict_batch(requests, ("prediction",)).reshape(minutes.shape)

    def compute_traffic_factors(self, minutes: np.ndarray) -> np.ndarray:
        """Return the traffic index's factors in `predict_seconds(minutes)`."""
        traffic, fleet = self.scorer.predictor.traffic, self.vehicle.fleet_index
        return np.exp(traffic.compute_log_level(self._pair, minutes, fleet, self.passengers))

    def find_ordinary_times(self, minutes: np.ndarray) -> np.ndarray:
        """Return a mask of the `minutes` whose day has no calendar event."""
        return self._get_event_indices(minutes) == 0

    def get_calendar_event(self, minute: int) -> str | None:
        """Return the name of the holiday or other event on the day of `minute`, if any."""
        (index,) = self._get_event_indices(np.array([minute]))
        return self.scorer.bundle.manifest["occasions"][index] or None

    def _get_event_indices(self, minutes: np.ndarray) -> np.ndarray:
        predictor = self.scorer.predictor
        days = (minutes - predictor.pipeline.timeline.day_start) // MINUTES_PER_DAY
        return predictor.traffic.get_calendar_event(days)

    def _repeat_points(self, row_count: int) -> np.ndarray | None:
        """Return the coordinates as [POINT_FIELDS, row], or None if both locations are zones."""
        degrees = np.r_[self.pickup.point or NO_POINT, self.dropoff.point or NO_POINT]
        return degrees[:, None].repeat(row_count, axis=1) if self.has_points else None

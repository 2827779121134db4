"""The minutes between some locations and every zone, as an HTML page or as GeoJSON."""

import datetime as dt
from dataclasses import dataclass, field
from html import escape
from typing import Any, Literal, get_args

import numpy as np

from taxi_eta.bundle.lineage import get_date_warnings
from taxi_eta.domain.fleets import Fleet
from taxi_eta.domain.requests import MAX_SECONDS
from taxi_eta.queries.locations import (
    ZONES_WITHOUT_ROAD_ACCESS,
    Location,
    LocationLike,
    collect_locations,
    make_location,
    resolve_location,
)
from taxi_eta.queries.matrix import score_pairs
from taxi_eta.queries.route import Vehicle, parse_vehicle
from taxi_eta.queries.times import TimeLike, format_iso_time, format_readable_time, resolve_time
from taxi_eta.rendering.charts import N_SHADES, load_zone_outlines, render_page, render_zone_map
from taxi_eta.scoring.scorer import Scorer, get_default_scorer
from taxi_eta.system.errors import BadQuestion

Direction = Literal["from", "to"]

PAGE_TITLE = "taxi-eta: travel times"
DEFAULT_MAX_MINUTES = 60

_EDGE_COUNT = N_SHADES - 1
_MATRIX_COLUMNS = ("prediction", "p10", "p90", "training_trips")
ZONE_PROPERTIES = ("zone", "name", "borough", "minutes", *_MATRIX_COLUMNS, "nearest")


@dataclass(frozen=True)
class TravelMap:
    """The result of `travel_map`. `zones` has the ZONE_PROPERTIES of each zone with a shape."""

    locations: list[Location]
    direction: Direction
    leave_at: dt.datetime
    max_minutes: int
    vehicle: Vehicle
    zones: list[dict[str, Any]] = field(repr=False)
    scorer: Scorer = field(repr=False)

    def geojson(self) -> dict[str, Any]:
        """Return a FeatureCollection with a MultiPolygon per zone."""
        outlines = load_zone_outlines()
        features = [
            {
                "type": "Feature",
                "properties": zone,
                "geometry": {"type": "MultiPolygon", "coordinates": outlines[zone["zone"]]},
            }
            for zone in self.zones
        ]
        query = {
            "pickup" if self.direction == "from" else "dropoff": self.format_locations(),
            "requested_at": format_iso_time(self.leave_at),
        }
        return {"type": "FeatureCollection", "taxi_eta": query, "features": features}

    def html(self) -> str:
        """Return a self-contained page."""
        timed_zones = [zone for zone in self.zones if zone["minutes"] is not None]
        notes = dict.fromkeys(ZONES_WITHOUT_ROAD_ACCESS, "no road access")
        subject, location_list = self.locations[0].name, ""
        if len(self.locations) > 1:
            notes |= {zone["zone"]: f"{self.direction} {zone['nearest']}" for zone in timed_zones}
            subject = "the nearest location"
            location_list = f"<p>{escape(self.format_locations())}.</p>"
        title = f"Minutes by taxi {self.direction} {subject}"
        figure = render_zone_map(
            self.scorer.zones,
            {zone["zone"]: zone["minutes"] for zone in timed_zones},
            title,
            unit="min",
            edges=np.linspace(0, self.max_minutes, N_SHADES)[1:].round(),
            markers=[location.point or location.zone for location in self.locations],
            notes=notes,
        )
        bundle = self.scorer.bundle
        warnings = get_date_warnings(bundle.manifest, [self.leave_at.date()], self.vehicle.fleet)
        departure = format_readable_time(self.leave_at) + self.vehicle.format_suffix()
        return render_page(
            PAGE_TITLE,
            f"""<article><h1>{escape(title)}</h1>{location_list}
<p>Leaving {departure}. Point at a zone or tap it.</p>
<section>{figure}</section>
<footer><p>{escape(" ".join(warnings))}</p>
<p>Times are medians: half of such trips take longer. Gray zones have no road access.
Bundle {escape(bundle.id)}. Zone shapes: NYC Taxi &amp; Limousine Commission.</p></footer>
</article>""",
        )

    def format_locations(self) -> str:
        """Return what each location was matched to."""
        return "; ".join(map(str, self.locations))


def travel_map(
    place: LocationLike | list[LocationLike],
    at: TimeLike | None = None,
    *,
    direction: Direction = "from",
    max_minutes: int = DEFAULT_MAX_MINUTES,
    fleet: Fleet = "yellow",
    passengers: int = 1,
    scorer: Scorer | None = None,
) -> TravelMap:
    """Return the minutes from `place` to every zone, for trips that start at `at` (default: now).

    With `direction="to"`, trips go from every zone to `place`. If `place` is a list, each zone gets
    its nearest location by travel time. The page's darkest color starts at `max_minutes`.
    """
    if direction not in get_args(Direction):
        raise BadQuestion(f"direction {direction!r} is not 'from' or 'to'")
    if max_minutes not in range(_EDGE_COUNT, MAX_SECONDS // 60 + 1):
        raise BadQuestion(
            f"max_minutes {max_minutes!r} is not an integer from {_EDGE_COUNT} to "
            f"{MAX_SECONDS // 60}"
        )
    scorer, time = scorer or get_default_scorer(), resolve_time(at)
    locations = _resolve_map_locations(place, scorer)
    zones = [make_location(scorer.zones, zone) for zone in load_zone_outlines()]
    pickups, dropoffs = (locations, zones) if direction == "from" else (zones, locations)
    matrix = score_pairs(
        pickups,
        dropoffs,
        time,
        intervals=True,
        distance=False,
        fleet=fleet,
        passengers=passengers,
        scorer=scorer,
    )

    location_end, zone_end = ("pickup", "dropoff") if direction == "from" else ("dropoff", "pickup")
    nearest = matrix.sort(f"{zone_end}_zone", "prediction", maintain_order=True).unique(
        f"{zone_end}_zone", keep="first", maintain_order=True
    )
    properties = []
    for row in nearest.iter_rows(named=True):
        zone = row[f"{zone_end}_zone"]
        travel = {
            "minutes": round(row["prediction"] / 60, 1),
            **{name: row[name] for name in _MATRIX_COLUMNS},
            "nearest": row[f"{location_end}_name"],
        }
        if zone in ZONES_WITHOUT_ROAD_ACCESS:
            travel = dict.fromkeys(travel)
        borough = scorer.zones.table[zone - 1]["borough"]
        properties.append(
            {"zone": zone, "name": row[f"{zone_end}_name"], "borough": borough, **travel}
        )
    vehicle = parse_vehicle(fleet, passengers)
    return TravelMap(locations, direction, time, max_minutes, vehicle, properties, scorer)


def _resolve_map_locations(place: Any, scorer: Scorer) -> list[Location]:
    """Return the distinct locations of `place`. A list of floats is one point."""
    if isinstance(place, list) and not place:
        raise BadQuestion("place is an empty list")
    is_list = isinstance(place, list) and not all(isinstance(value, float) for value in place)
    values = collect_locations(place) if is_list else [place]
    locations = list(dict.fromkeys(resolve_location(value, scorer.zones) for value in values))
    for location in locations:
        if location.zone in ZONES_WITHOUT_ROAD_ACCESS:
            raise BadQuestion(f"{location} has no road access; give its ferry terminal instead")
    return locations

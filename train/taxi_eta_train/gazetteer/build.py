"""Builds the whole gazetteer from a directory of the city's files."""

from pathlib import Path

import polars as pl

from taxi_eta.domain.zones import Zones
from taxi_eta.geocoding.gazetteer import Gazetteer, PlaceKind
from taxi_eta.io.tables import annotate_file_errors
from taxi_eta_train.gazetteer import places
from taxi_eta_train.gazetteer.curated import CuratedNames, resolve_curated_places
from taxi_eta_train.gazetteer.streets import build_street_tables

SOURCE_COLUMNS = {
    "centerlines": (
        "physicalid borough street l_low_hn l_high_hn r_low_hn r_high_hn l_zip r_zip rw_type "
        "status from_level to_level latitude longitude"
    ),
    "street_aliases": "alias physicalids",
    "special_addresses": "borough street low high latitude longitude",
    "places": "name kind borough source latitude longitude",
    "zip_codes": "zip borough lot_count latitude longitude",
}


def build_gazetteer(source_directory: Path, curated: CuratedNames, zones: Zones) -> Gazetteer:
    """Return the gazetteer of the parquet files that `SOURCE_COLUMNS` names, and `curated`."""
    sources = {name: _read_source(source_directory, name) for name in SOURCE_COLUMNS}
    records = sources["places"]
    street_tables = build_street_tables(
        sources["centerlines"],
        sources["street_aliases"],
        sources["special_addresses"],
        curated.streets,
    )
    neighborhoods = places.list_neighborhoods(records, include_shared_areas=False)
    recorded_places = [*places.list_recorded_places(records), *neighborhoods]
    localities = places.list_neighborhoods(records, include_shared_areas=True)
    # Curated places are given as addresses, so they are located with a first version.
    gazetteer = Gazetteer(
        *street_tables,
        places.build_place_table(recorded_places),
        places.build_locality_table(localities, records, curated.nearby_towns),
        places.build_zip_code_table(sources["zip_codes"], sources["centerlines"]),
    )
    curated_places = resolve_curated_places(curated, gazetteer, recorded_places, zones)
    localities += [place for place in curated_places if place.kind == PlaceKind.NEIGHBORHOOD]
    return gazetteer._replace(
        places=places.build_place_table([*curated_places, *recorded_places]),
        localities=places.build_locality_table(localities, records, curated.nearby_towns),
    )


def _read_source(directory: Path, name: str) -> pl.DataFrame:
    path = directory / f"{name}.parquet"
    with annotate_file_errors(path):
        return pl.read_parquet(path, columns=SOURCE_COLUMNS[name].split())

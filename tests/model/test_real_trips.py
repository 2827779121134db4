import polars as pl
import pytest

from taxi_eta.scoring.batch import score_files


@pytest.mark.parametrize(
    "name",
    [
        "samples/yellow_2017_indexed_ampm.csv",
        "samples/yellow_opendata_export_2019.csv",
        "tlc/trip-data/green_tripdata_2023-01.parquet",
        "tlc/trip-data/green_tripdata_2023-02.parquet",
        "tlc/trip-data/yellow_tripdata_2016-07.parquet",
    ],
)
def test_every_row_of_tlc_files_is_scored(scorer, real_trips, tmp_path, name):
    path = real_trips / name
    bad_rows = score_files(scorer, [path], tmp_path / "out.csv")
    input_trips = pl.read_csv(path) if path.suffix == ".csv" else pl.read_parquet(path)
    assert bad_rows.count == 0
    assert pl.read_csv(tmp_path / "out.csv")["prediction"].count() == len(input_trips)

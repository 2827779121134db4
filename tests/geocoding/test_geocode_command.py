from pathlib import Path

import polars as pl
import pytest

from taxi_eta import BadFile

COLUMNS = ["row_idx", "latitude", "longitude", "zone", "matched_address", "match_type", "error"]


def test_geocode_writes_one_row_per_address(taxi_eta):
    Path("in.csv").write_text('Address\n"350 Fifth Avenue, New York, NY 10118"\nJFK\nMoMA\n')
    assert "Wrote 3 rows" in taxi_eta("geocode", "in.csv", "out.csv").stderr
    output = pl.read_csv("out.csv")
    assert output.columns == COLUMNS
    assert output["row_idx", "zone", "match_type"].rows() == [
        (0, 164, "address"),
        (1, 132, "zone"),
        (2, 161, "place"),
    ]
    assert output["latitude"].to_list() == pytest.approx([40.748, 40.646, 40.761], abs=0.002)


def test_bad_rows_keep_their_position_and_exit_3(taxi_eta):
    pl.DataFrame({"address": ["52 Henry Street", "MoMA", None]}).write_parquet("in.parquet")
    stderr = taxi_eta("geocode", "in.parquet", "out.parquet", status=3).stderr
    assert "2 of 3 rows are bad" in stderr
    assert "in.parquet, row 1: address '52 Henry Street' is ambiguous" in stderr
    output = pl.read_parquet("out.parquet")
    assert output["zone"].to_list() == [None, 161, None]
    assert output["error"][2] == "address is missing"


def test_locality_columns_narrow_the_search(taxi_eta):
    Path("in.csv").write_text(
        "where,Borough,City,State,ZIP Code\n"
        "52 Henry St,Brooklyn,,,\n"
        "52 Henry St,,,NY,10002\n"
        "52 Henry St,N/A,New York,NY,\n"
        "100 Main St,,Yonkers,NY,\n"
        "100 Washington St,,,,7030\n"
    )
    taxi_eta("geocode", "in.csv", "out.csv", "--column", "address=where", status=3)
    output = pl.read_csv("out.csv")
    boroughs = output["matched_address"].str.extract(", (\\w+),").to_list()
    assert boroughs == ["Brooklyn", "Manhattan", "Manhattan", None, None]
    assert output["error"][3:].str.contains("outside New York City").to_list() == [True, True]


def test_row_idx_continues_across_files_and_kept_columns_are_copied(taxi_eta):
    Path("a.csv").write_text("id,address\n007,MoMA\n")
    Path("b.csv").write_text("address,id\n11201,008\n")
    taxi_eta("geocode", "a.csv", "b.csv", "out.csv", "--keep", "id")
    output = pl.read_csv("out.csv", infer_schema=False)
    assert output["row_idx", "id", "match_type"].rows() == [
        ("0", "007", "place"),
        ("1", "008", "zip_code"),
    ]


def test_workbook_with_numeric_zip_codes_is_read_and_written(taxi_eta):
    pl.DataFrame({"address": ["52 Henry St"], "zip": [11201], "row_idx": [7]}).write_excel(
        "in.xlsx"
    )
    taxi_eta("geocode", "in.xlsx", "out.xlsx")
    expected = [(7, "52 Henry St, Brooklyn, NY 11201")]
    assert pl.read_excel("out.xlsx")["row_idx", "matched_address"].rows() == expected


def test_only_an_earlier_output_is_replaced(taxi_eta):
    for name in ("a.csv", "b.csv"):
        Path(name).write_text("address\nMoMA\n")
    taxi_eta("geocode", "a.csv", "out.csv")
    taxi_eta("geocode", "b.csv", "out.csv")
    with pytest.raises(BadFile, match="--force"):
        taxi_eta("geocode", "a.csv", "b.csv")
    assert Path("b.csv").read_text() == "address\nMoMA\n"


def test_file_without_an_address_column_raises_and_writes_nothing(taxi_eta):
    Path("in.csv").write_text("id,location\n1,MoMA\n")
    with pytest.raises(BadFile, match="--column address=NAME"):
        taxi_eta("geocode", "in.csv", "out.csv")
    assert not Path("out.csv").exists()

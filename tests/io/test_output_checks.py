"""An existing file is replaced only if it holds nothing but what the command writes."""

import polars as pl
import pytest

from taxi_eta import BadFile
from taxi_eta.io.output_checks import PREDICTION_COLUMNS, check_document_output, check_table_output

SCORE_COLUMNS = {"leading_columns": PREDICTION_COLUMNS, "optional_columns": ["p10", "p90", "note"]}
MATRIX_COLUMNS = {
    "leading_columns": ["pickup_zone", "requested_at", "prediction"],
    "constant_column": "requested_at",
}


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out.csv"


@pytest.mark.parametrize(
    "content",
    [
        "",
        "row_idx,prediction\n0,1\n",
        "row_idx,prediction,p10,p90,note\n0,1,1,1,a\n",
        "prediction\n1\n",
        ",row_idx,Prediction\n0,0,1\n",
    ],
)
def test_file_of_predictions_is_replaceable(output, content):
    output.write_text(content)
    check_table_output(output, [], **SCORE_COLUMNS)


@pytest.mark.parametrize(
    "content",
    [
        "trip_id,requested_at,prediction,duration_seconds\nt1,2025-01-15 10:00,3300,3456\n",
        "row_idx,prediction,duration_seconds\n0,1,2\n",
        "row_idx,prediction,\n0,1,a note in an unnamed column\n",
        "note,prediction\na,1\n",
        "note\na\n",
        "row_idx\n0\n",
        "My notes on this run\nrow_idx,prediction\n0,1\n",
        "notes on a prediction",
        "\0",
    ],
)
def test_file_with_other_data_requires_force(output, content):
    output.write_text(content)
    with pytest.raises(BadFile, match=r"out\.csv: .*--force"):
        check_table_output(output, [], **SCORE_COLUMNS)
    check_table_output(output, [], **SCORE_COLUMNS, force=True)


def test_parquet_with_other_columns_requires_force(tmp_path):
    output = tmp_path / "out.parquet"
    predictions = pl.DataFrame({"row_idx": [0], "prediction": [1.0]})
    predictions.write_parquet(output)
    check_table_output(output, [], **SCORE_COLUMNS)
    predictions.with_columns(duration_seconds=2).write_parquet(output)
    with pytest.raises(BadFile, match="--force"):
        check_table_output(output, [], **SCORE_COLUMNS)


def test_log_with_matrix_columns_requires_force(output):
    header = "pickup_zone,requested_at,prediction\n"
    output.write_text(f"{header}1,2025-01-15 10:00,1\n2,2025-01-15 10:00,2\n")
    check_table_output(output, [], **MATRIX_COLUMNS)
    output.write_text(f"{header}1,2025-01-15 10:00,1\n2,2025-01-15 10:07,2\n")
    with pytest.raises(BadFile, match="--force"):
        check_table_output(output, [], **MATRIX_COLUMNS)


def test_force_does_not_replace_an_input(output):
    output.write_text("row_idx,prediction\n")
    with pytest.raises(BadFile, match="may not be an input"):
        check_table_output(output, [output], **SCORE_COLUMNS, force=True)
    with pytest.raises(BadFile, match="may not be an input"):
        check_document_output(output, [output], prefix=b"row_idx", force=True)


@pytest.mark.parametrize("signature", [{"prefix": b"<title>Report"}, {"marker": b"Report"}])
def test_document_is_replaceable_only_with_its_signature(tmp_path, signature):
    output = tmp_path / "report.html"
    output.write_text("<title>Report</title>")
    check_document_output(output, [], **signature)
    output.write_text("<title>Notes</title>")
    with pytest.raises(BadFile, match="--force"):
        check_document_output(output, [], **signature)
    check_document_output(output, [], **signature, force=True)


def test_extension_of_another_format_is_refused(tmp_path):
    with pytest.raises(BadFile, match=r"cannot write \.xls files; use \.csv, \.parquet or \.xlsx"):
        check_table_output(tmp_path / "out.xls", [], **SCORE_COLUMNS)
    with pytest.raises(BadFile, match=r"cannot write \.json files; use \.html"):
        check_document_output(tmp_path / "out.json", [], prefix=b"<")
    check_document_output(tmp_path / "out.json", [], prefix=b"{", suffix=".json")

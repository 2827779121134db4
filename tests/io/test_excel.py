"""Workbooks are read as their cells appear, and written with text as text and dates as dates."""

import datetime as dt
import re
import zipfile
from decimal import Decimal

import polars as pl
import pytest
import xlsxwriter

from helpers import make_random_requests, write_parquet
from taxi_eta import BadFile
from taxi_eta.io import excel
from taxi_eta.io.output_checks import PREDICTION_COLUMNS, check_excel_row_limit, check_table_output
from taxi_eta.io.tables import open_tables
from taxi_eta.io.writers import write_frames
from taxi_eta.scoring.batch import score_files

MORNING = dt.datetime(2024, 2, 14, 8, 30)
HEADER = ["pickup_zone", "dropoff_zone", "requested_at"]
ROWS = [[132, 230, MORNING], [161, 236, dt.datetime(2024, 3, 4, 17, 45)]]
NUMBER_FORMATS = {dt.datetime: "m/d/yy h:mm", dt.date: "m/d/yy", dt.time: "h:mm AM/PM"}


def write_sheets(path, sheets, *, hidden=(), **workbook_options):
    """Write `sheets`, which maps each worksheet's name to its rows of cells."""
    with xlsxwriter.Workbook(path, workbook_options) as workbook:
        formats = {
            cell_type: workbook.add_format({"num_format": number_format})
            for cell_type, number_format in NUMBER_FORMATS.items()
        }
        for name, rows in sheets.items():
            worksheet = workbook.add_worksheet(name)
            if name in hidden:
                worksheet.hide()
            else:
                worksheet.activate()
            for row_index, row in enumerate(rows):
                for column_index, cell in enumerate(row):
                    worksheet.write(row_index, column_index, cell, formats.get(type(cell)))
    return path


def read_table(path):
    return pl.concat(
        frame
        for source in open_tables(path)
        for frame, _ in source.table.iter_batches(source.table.header, 2)
    )


def read_part(path, name):
    with zipfile.ZipFile(path) as archive:
        return archive.read(name).decode()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "book.xlsx"


TABLE = [HEADER, *ROWS]
EQUIVALENT_WORKBOOKS = {
    "plain": {"Trips": TABLE},
    "title rows": {"Trips": [["Bookings"], [], ["Exported", MORNING], *TABLE]},
    "offset from A1": {"Trips": [[], [], *([None, None, *row] for row in TABLE)]},
    "empty rows": {"Trips": [HEADER, [], ROWS[0], [" "], ROWS[1]]},
    "empty column": {"Trips": [[row[0], None, *row[1:]] for row in TABLE]},
    "padded header": {"Trips": [[f" {name}\n" for name in HEADER], *ROWS]},
    "other sheets": {"Cover": [["Fleet", "Acme"]], "Empty": [], "Trips": TABLE, "Old": TABLE},
    "a sheet per day": {"Monday": [HEADER, ROWS[0]], "Tuesday": [["Title"], HEADER, ROWS[1]]},
}


@pytest.mark.parametrize("name", EQUIVALENT_WORKBOOKS)
def test_workbook_layout_does_not_change_table(path, name):
    write_sheets(path, EQUIVALENT_WORKBOOKS[name], hidden=["Old"])
    table = read_table(path)
    assert (table.columns, table.rows()) == (HEADER, [tuple(row) for row in ROWS])


@pytest.mark.parametrize("date_1904", [False, True])
@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([7, None, 2125550100], [7, None, 2125550100]),
        ([40.123456789012, 1], [40.123456789012, 1.0]),
        (["007", "10001"], ["007", "10001"]),
        ([7, "N/A", "007"], ["7", "N/A", "007"]),
        ([True, False], [True, False]),
        (["true", "false"], ["true", "false"]),
        (["2024-02-14 08:30:00"], ["2024-02-14 08:30:00"]),
        ([MORNING - dt.timedelta(milliseconds=3)], [MORNING]),
        ([MORNING, dt.datetime(2024, 2, 15)], [MORNING, dt.datetime(2024, 2, 15)]),
        ([MORNING.date()], [MORNING.date()]),
        ([dt.time(18)], [dt.time(18)]),
        ([MORNING, dt.time(18), "TBD", 7], ["2024-02-14T08:30:00.000", "18:00:00", "TBD", "7"]),
    ],
    ids=str,
)
def test_column_has_type_of_its_cells(path, cells, expected, date_1904):
    rows = [["id", "value"], *enumerate(cells)]
    values = read_table(write_sheets(path, {"Sheet": rows}, date_1904=date_1904))["value"].to_list()
    assert values == expected
    assert list(map(type, values)) == list(map(type, expected))


def test_unnamed_column_with_data_is_named_by_position(path):
    write_sheets(path, {"Trips": [HEADER, [*ROWS[0], "call first"]]})
    assert read_table(path)["column_4"].to_list() == ["call first"]


def test_keep_all_copies_columns_with_duplicate_names(scorer, path, tmp_path):
    write_sheets(path, {"Trips": [["note", *HEADER, "note"], ["first", *ROWS[0], "second"]]})
    score_files(scorer, [path], tmp_path / "out.xlsx", keep_all=True)
    assert read_table(tmp_path / "out.xlsx").row(0)[2:] == ("first", *ROWS[0], "second")


def test_workbook_gives_same_predictions_as_frame(scorer, path, tmp_path):
    rows = [["Bookings"], HEADER, ROWS[0], ["JFK Airport", "230", "2024-02-14 8:30 AM"], ROWS[1]]
    score_files(scorer, [write_sheets(path, {"Trips": rows})], tmp_path / "out.xlsx")
    expected = scorer.predict_frame(pl.DataFrame([ROWS[0], *ROWS], HEADER, orient="row"))
    assert read_table(tmp_path / "out.xlsx")[:, 1:].equals(expected)
    assert scorer.bundle.id in read_part(tmp_path / "out.xlsx", "docProps/custom.xml")


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ({"Empty": []}, r"book\.xlsx: .*no visible worksheet"),
        ({"Trips": [["from", "to"], [1, 2]]}, r"book\.xlsx: no column named .*'from', 'to'"),
        ({"Trips": TABLE, "Draft": [HEADER[:2]]}, r"book\.xlsx/Draft: no column named"),
        ({"Trips": [[*HEADER, "pickup_zone"], [*ROWS[0], 1]]}, "pickup_zone is ambiguous"),
        ({"Trips": [HEADER, [1, 2, MORNING.date()]]}, "requested_at holds"),
    ],
)
def test_invalid_workbook_error_names_cause(scorer, path, tmp_path, sheets, message):
    with pytest.raises(BadFile, match=message):
        score_files(scorer, [write_sheets(path, sheets)], tmp_path / "out.csv")


def test_oversized_workbook_is_refused(path, monkeypatch):
    monkeypatch.setattr(excel, "_MAX_UNCOMPRESSED_BYTES", 1_000)
    with pytest.raises(BadFile, match="limit of 1,000; save it as CSV"):
        read_table(write_sheets(path, {"Trips": TABLE}))


def test_stray_cell_in_far_corner_is_refused(path):
    with xlsxwriter.Workbook(path) as workbook:
        worksheet = workbook.add_worksheet()
        worksheet.write_row("A1", HEADER)
        worksheet.write("XFD1048576", " ")
    with pytest.raises(BadFile, match="extends to cell XFD1048576"):
        read_table(path)


def test_written_text_stays_text(path):
    texts = ["=1+1", "{=A1}", "+1 212", "007", "1e5", "https://example.com", "mailto:a@example.com"]
    texts += ["2024-02-14", "<r>a</r>", "_x0041_", " padded ", "a\nb"]
    frame = pl.DataFrame({"=note": texts})
    write_frames([frame], path)
    assert read_table(path).equals(frame)
    assert not re.search("<f[ >]|<hyperlink", read_part(path, "xl/worksheets/sheet1.xml"))


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pl.Series([MORNING]), MORNING),
        (pl.Series([MORNING + dt.timedelta(hours=5)]).dt.replace_time_zone("UTC"), MORNING),
        (pl.Series([MORNING.date()]), MORNING.date()),
        (pl.Series([dt.date(1, 1, 1)]), "0001-01-01"),
        (pl.Series([MORNING.time()]), MORNING.time()),
        (pl.Series([0.1], dtype=pl.Float32), 0.1),
        (pl.Series([float("nan")]), None),
        (pl.Series([Decimal("1.50")]), 1.5),
        (pl.Series([2**60 + 1]), str(2**60 + 1)),
        (pl.Series(["green"], dtype=pl.Categorical), "green"),
        (pl.Series([True]), True),
        (pl.Series([None]), None),
    ],
    ids=lambda value: str(getattr(value, "dtype", value)),
)
def test_written_value_round_trips(path, column, expected):
    write_frames([pl.DataFrame({"id": [1], "value": column})], path)
    assert read_table(path)["value"].to_list() == [expected]


def test_date_cell_in_mixed_column_is_written_as_date(path, tmp_path):
    write_sheets(path, {"Trips": [["time"], [MORNING], ["TBD"]]})
    write_frames([read_table(path)], output := tmp_path / "out.xlsx")
    assert read_table(output).equals(read_table(path))
    assert "2024" not in read_part(output, "xl/sharedStrings.xml")


def test_columns_that_differ_in_case_are_both_written(path):
    write_frames([pl.DataFrame({"zone": [1], "Zone": [2]})], path)
    assert read_table(path).to_dicts() == [{"zone": 1, "Zone_": 2}]


def test_written_sheet_has_frozen_header_and_fitted_columns(path):
    write_frames([pl.DataFrame({"t": [MORNING], "a": ["x" * 30], "b": ["x" * 300]})], path)
    sheet = read_part(path, "xl/worksheets/sheet1.xml")
    assert re.findall(r'<col [^>]*width="(\d+)', sheet) == ["21", "32", "60"]
    assert 'state="frozen"' in sheet


def test_empty_frame_is_written_as_header(path):
    write_frames([pl.DataFrame(schema={"row_idx": pl.Int64, "prediction": pl.Float64})], path)
    assert read_table(path).shape == (0, 2)


@pytest.mark.parametrize(
    ("value", "message"),
    [("x" * 40_000, "column note is longer than Excel's limit"), ([1], "cannot hold column note")],
    ids=["long text", "list"],
)
def test_value_that_excel_cannot_hold_is_refused(path, value, message):
    with pytest.raises(BadFile, match=message):
        write_frames([pl.DataFrame({"note": [value]})], path)
    assert not list(path.parent.iterdir())


def test_writer_stops_at_excel_row_limit(path):
    frames = iter([pl.DataFrame({"row_idx": pl.zeros(2**19, eager=True)})] * 3)
    with pytest.raises(BadFile, match=r"more than 1,048,575 rows.*\.csv or \.parquet"):
        write_frames(frames, path)
    assert len(list(frames)) == 1


def test_inputs_over_row_limit_are_refused_before_scoring(path, tmp_path, monkeypatch):
    monkeypatch.setattr(excel, "MAX_DATA_ROWS", 10)
    inputs = [write_parquet(make_random_requests(5), tmp_path / "a.parquet"), tmp_path / "b.csv"]
    make_random_requests(5).write_csv(inputs[1])
    check_excel_row_limit(path, inputs)
    make_random_requests(6).write_csv(inputs[1])
    with pytest.raises(BadFile, match="more than 10 rows"):
        check_excel_row_limit(path, inputs)


PREDICTIONS = [PREDICTION_COLUMNS, [0, 1.5]]


def test_earlier_workbook_is_replaceable(path):
    write_frames([pl.DataFrame({"row_idx": [0], "prediction": [1.5]})], path)
    check_table_output(path, [], leading_columns=PREDICTION_COLUMNS)


@pytest.mark.parametrize(
    "sheets",
    [
        {"Plan": PREDICTIONS, "Notes": [["call the driver"]]},
        {"Plan": PREDICTIONS, "Hidden": [["call the driver"]]},
        {"Plan": [["Monday's plan"], *PREDICTIONS]},
        {"Plan": [*PREDICTIONS, [1, 2.5, "call the driver"]]},
    ],
    ids=["another sheet", "a hidden sheet", "a title", "a note"],
)
def test_workbook_that_user_extended_requires_force(path, sheets):
    write_sheets(path, sheets, hidden=["Hidden"])
    with pytest.raises(BadFile, match="--force"):
        check_table_output(path, [], leading_columns=PREDICTION_COLUMNS)

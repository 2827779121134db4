"""Each variant of a file gives the clean file's predictions, or an error that names the cause."""

import bz2
import gzip
import io
import lzma
import re
import struct
import warnings
import zipfile

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from helpers import make_random_requests, make_tlc_trips, write_parquet
from taxi_eta import BadFile, Scorer
from taxi_eta.io import batches, columnar, delimited, tables
from taxi_eta.io.options import ReadOptions
from taxi_eta.scoring.batch import score_files

ZONE_LOOKUP = Scorer().zones
CLEAN = make_random_requests(40)
CLEAN_CSV = CLEAN.write_csv()
HEADER = "pickup_zone,dropoff_zone,requested_at\n"
ZONE_COLUMNS, PARSED_TIME = (
    pl.col("pickup_zone", "dropoff_zone"),
    pl.col("requested_at").str.to_datetime(),
)


@pytest.fixture
def score(scorer, tmp_path):
    def score_content(content, name="in [1].csv", **options):
        path = tmp_path / name
        if isinstance(content, pl.DataFrame):
            write_parquet(content, path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        score_files(scorer, [path], tmp_path / "out.csv", **options)
        return pl.read_csv(tmp_path / "out.csv")

    return score_content


def get_unique_name_or_id(zone):
    name = ZONE_LOOKUP.get_name(zone)
    return name if ZONE_LOOKUP.parse(name) == zone else str(zone)


def write_to_bytes(write, **options):
    write(buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def make_zip(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items() if isinstance(members, dict) else members:
            with warnings.catch_warnings(action="ignore"):  # of a name used twice
                archive.writestr(name, content)
    return buffer.getvalue()


def write_arrow(table, open_writer=pa.ipc.new_stream, batch_rows=None):
    with open_writer(buffer := io.BytesIO(), table.schema) as writer:
        writer.write_table(table, batch_rows)
    return buffer.getvalue()


def compress_in_two_streams(compress, padding=b"", transform_second=bytes):
    first, second = CLEAN[:20].write_csv(), CLEAN[20:].write_csv(include_header=False)
    return compress(first.encode()) + padding + transform_second(compress(second.encode()))


def corrupt_stream(compressed):
    return compressed[:12] + bytes(8) + compressed[20:]


CODECS = gzip, bz2, lzma
WKB_POINT = struct.pack("<BI2d", 1, 1, -73.98, 40.75)
WITH_GEOARROW = CLEAN.with_columns(
    geometry=pl.lit(WKB_POINT).ext.to(pl.Extension("geoarrow.wkb", pl.Binary))
)
INTERVALS = pa.array([(0, 0, 1)] * len(CLEAN), pa.month_day_nano_interval())
CSV_HALVES = CLEAN[:20].write_csv(), CLEAN[20:].write_csv()
ARROW_STREAM = write_arrow(CLEAN.to_arrow(), batch_rows=10)


def make_csv_with_notes(*notes):
    """Return the clean CSV with a column of `notes` that are neither quoted nor escaped."""
    column = pl.Series("note", [*notes, *["ok"] * (len(CLEAN) - len(notes))])
    return CLEAN.with_columns(column).write_csv(quote_style="never")


class WkbType(pa.ExtensionType):
    """pyarrow writes this extension type as parquet's GEOMETRY logical type."""

    def __init__(self):
        super().__init__(pa.binary(), "geoarrow.wkb")

    def __arrow_ext_serialize__(self):
        return b"{}"

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type, serialized):
        return cls()


def make_native_geometry_parquet():
    points = WkbType().wrap_array(pa.array([WKB_POINT] * len(CLEAN)))
    table = CLEAN.to_arrow().append_column("geometry", points)
    content = write_to_bytes(lambda file: pq.write_table(table, file, store_schema=False))
    assert "Geometry" in str(pq.read_metadata(io.BytesIO(content)).schema)
    return content


EQUIVALENT_FILES = {
    "gzip": gzip.compress(CLEAN_CSV.encode()),
    "bzip2": bz2.compress(CLEAN_CSV.encode()),
    "xz": lzma.compress(CLEAN_CSV.encode()),
    "gzipped parquet": gzip.compress(write_to_bytes(CLEAN.write_parquet)),
    "zip": make_zip(
        {
            "part-10.parquet": write_to_bytes(CLEAN[25:].write_parquet),
            "part-2.csv": CLEAN[:25].write_csv(),
            "__MACOSX/._part-2.csv": "resource fork",
            "README.txt": "Trips, in two parts.",
        }
    ),
    "duplicate member name in a zip": make_zip([("a.csv", half) for half in CSV_HALVES]),
    "../ in a zip": make_zip({"../a.csv": CSV_HALVES[0], "./b.csv": CSV_HALVES[1]}),
    "backslashes in a zip": make_zip(
        {"..\\a.csv": CSV_HALVES[0], ".\\b.csv": CSV_HALVES[1], "old\\_b.csv": CSV_HALVES[1]}
    ),
    **{
        f"{codec.__name__} in two streams": compress_in_two_streams(codec.compress)
        for codec in CODECS
    },
    "unused interval column": write_arrow(
        CLEAN.to_arrow().append_column("wait", INTERVALS), pa.ipc.new_file
    ),
    "a column for each half": pl.concat(
        [CLEAN[:20], CLEAN[20:].rename({"pickup_zone": "PULocationID"})], how="diagonal"
    ),
    "parquet magic in a value": write_to_bytes(
        lambda file: pq.write_table(
            CLEAN.with_columns(note=pl.lit("PAR1PAR1")).to_arrow(), file, compression="none"
        )
    ),
    "arrow magic in a value": write_to_bytes(
        CLEAN.with_columns(note=pl.lit("ARROW1ARROW1")).write_ipc
    ),
    "unused arrow list view": write_arrow(
        CLEAN.to_arrow().append_column("tags", pa.array([[1]] * 40, pa.list_view(pa.int8())))
    ),
    "unused GeoArrow column": WITH_GEOARROW,
    "unused parquet GEOMETRY column": make_native_geometry_parquet(),
    "feather": write_to_bytes(CLEAN.to_pandas().to_feather),
    "arrow stream": write_to_bytes(CLEAN.write_ipc_stream),
    "ids beside names": CLEAN.with_columns(
        ZONE_COLUMNS.map_elements(ZONE_LOOKUP.get_name, pl.String),
        PULocationID="pickup_zone",
        dropoff_zone_id="dropoff_zone",
    ),
    "one inch mark": make_csv_with_notes('55" screen'),
    "two inch marks": make_csv_with_notes('55" screen', "none", '27"'),
    "a quote never closed": make_csv_with_notes('"big', '"well, quoted"', '"small'),
    "quotes within quotes": make_csv_with_notes('"the 55" screen"', 'said "hi" twice'),
    "csv": CLEAN_CSV,
    "semicolons, bom, crlf": "\ufeff" + CLEAN_CSV.replace(",", ";").replace("\n", "\r\n"),
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "cr line endings": CLEAN_CSV.replace("\n", "\r"),
    "title": "Trips, as exported\n\n" + CLEAN_CSV,
    "empty rows": CLEAN_CSV.replace("\n", "\n\n,,,\n  \n"),
    "no last newline": CLEAN_CSV.rstrip(),
    "padded": CLEAN_CSV.replace(",", " , "),
    "quoted": CLEAN.write_csv(quote_style="always"),
    "trailing separator": CLEAN_CSV.replace("\n", ",\n").replace(",\n", "\n", 1),
    "latin-1 in an unused column": CLEAN.with_columns(note=pl.lit("café"))
    .write_csv()
    .encode("latin-1"),
    "lines in a field": CLEAN.with_columns(note=pl.lit('a\n"b",')).write_csv(),
    "header": CLEAN.select(pl.all().name.map(lambda n: f" {n.upper().replace('_', ' ')}"))[:, ::-1],
    "passengers as floats": CLEAN.cast({"passenger_count": pl.Float64}),
    "unreadable duration": CLEAN.with_columns(duration_seconds=pl.lit([1])),
    "floats": CLEAN.with_columns(ZONE_COLUMNS.cast(pl.Float32)),
    "unsigned": CLEAN.with_columns(ZONE_COLUMNS.cast(pl.UInt64)),
    "decimals": CLEAN.with_columns(ZONE_COLUMNS.cast(pl.Decimal(9, 2))),
    "dictionaries": CLEAN.cast(pl.String).cast(pl.Categorical),
    "names": CLEAN.with_columns(ZONE_COLUMNS.map_elements(get_unique_name_or_id, pl.String)),
    "nanoseconds": CLEAN.with_columns(PARSED_TIME.cast(pl.Datetime("ns"))),
    "day first": CLEAN.with_columns(PARSED_TIME.dt.to_string("%d/%m/%Y %H:%M")),
    "day first, pm": CLEAN.with_columns(PARSED_TIME.dt.to_string("%d/%m/%Y %I:%M:%S %p")),
    "month first": CLEAN.with_columns(PARSED_TIME.dt.to_string("%m/%d/%Y %H:%M")),
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_file_variant_gives_clean_file_predictions(score, name):
    assert score(EQUIVALENT_FILES[name]).equals(score(CLEAN))


INVALID_FILES = {
    "the file is empty": "",
    "not a table": b"\x89PNG\r\n\x1a\n\0\0",
    "UTF-16 text is not supported; save it as CSV UTF-8": CLEAN_CSV.encode("utf-16"),
    "UTF-16": CLEAN_CSV.encode("utf-16-be"),
    "JSON is not supported; convert": CLEAN.write_ndjson(),
    "JSON": gzip.compress(CLEAN.write_json().encode()),
    "save it as an Excel workbook (.xlsx)": make_zip({"mimetype": "", "content.xml": ""}),
    "cannot be read": make_zip({"[Content_Types].xml": "", "xl/workbook.xml": ""}),
    "ended before": gzip.compress(CLEAN_CSV.encode())[:-20],
    "not a zip file": make_zip({"a.csv": CLEAN_CSV})[:-30],
    "several zip files": make_zip({"a.csv": CLEAN_CSV}) * 2,
    "Delta tables": make_zip({"t/a.csv": CLEAN_CSV, "t/_delta_log/0.json": "{}"}),
    "concatenated": write_to_bytes(CLEAN.write_parquet) * 2,
    "have been concatenated": b"".join(write_to_bytes(CLEAN[i].write_parquet) for i in range(3)),
    "several files": write_to_bytes(CLEAN.write_ipc) * 2,
    "its end marker is missing": ARROW_STREAM[:-8],
    "data follows the end": ARROW_STREAM * 2,
    "several columns are named wait": write_arrow(
        CLEAN.to_arrow().append_column("wait", INTERVALS).append_column("wait", INTERVALS)
    ),
    "holds INTERVAL values": write_arrow(CLEAN.to_arrow().set_column(2, "requested_at", INTERVALS)),
    "requested_at is ambiguous": CLEAN.with_columns(pickup_datetime=PARSED_TIME.dt.offset_by("1m")),
    "dropoff_zone is ambiguous": CLEAN_CSV.replace("passenger_count", "dropoff_zone"),
    "look like 3 rows": make_csv_with_notes('"big', "none", '27"'),
    "--column dropoff_zone=NAME": CLEAN_CSV.replace("dropoff_zone", "to"),
    "Git LFS pointer": "version https://git-lfs.github.com/spec/v1\noid sha256:0\n",
    "footer is missing": b"PAR1" + bytes(100),
    "middle of a row": CLEAN_CSV[:-15],
    "quote is never closed": HEADER + '1,2,"2024-02-14T08:30',
    "more fields than the header": HEADER + "1,5,2,2024-02-14T08:30:00\n",
    "no column named dropoff_zone": CLEAN.drop("dropoff_zone"),
    "pickup_zone is ambiguous": CLEAN.with_columns(PULocationID=1),
    "not times of day": CLEAN.with_columns(PARSED_TIME.dt.epoch()),
    "not zones": CLEAN.with_columns(pickup_zone=True),
    "--date-order": HEADER + "1,2,03/04/2024 08:30\n",
    "13/04/2024 is day first but": HEADER
    + "1,2,13/04/2024 8:30\n1,2,4/13/2024 8:30\n1,2,3/4/2024 8:30\n",
    "the limit is 2,000": HEADER.strip() + ",x" * 2_000 + "\n",
    "far fewer fields": HEADER.strip() + ",x" * 1_000 + "\n" * 100_000,
    "a row is longer": HEADER + "1,2," + "x" * 2**20 + "\n",
    "over the limit of 131,072": CLEAN.with_columns(requested_at=pl.lit("x" * 200_000)),
}


@pytest.mark.parametrize("cause", INVALID_FILES)
def test_invalid_file_error_names_path_and_cause(score, tmp_path, cause):
    with pytest.raises(BadFile, match=rf"in \[1\].csv: .*{re.escape(cause)}"):
        score(INVALID_FILES[cause])
    assert [path.name for path in tmp_path.iterdir()] == ["in [1].csv"]


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize(
    ("padding", "transform_second"), [(bytes(4), bytes), (b"junk", bytes), (b"", corrupt_stream)]
)
def test_invalid_second_stream_drops_no_rows_silently(score, codec, padding, transform_second):
    if codec is gzip and padding == bytes(4):
        assert score(compress_in_two_streams(codec.compress, padding)).equals(score(CLEAN))
    else:
        with pytest.raises(BadFile, match="cannot be read"):
            score(compress_in_two_streams(codec.compress, padding, transform_second))


@pytest.mark.parametrize("codec", [bz2, lzma])
def test_truncated_compressed_file_is_refused(score, codec):
    with pytest.raises(BadFile, match="truncated"):
        score(codec.compress(CLEAN_CSV.encode())[:-20])


@pytest.mark.parametrize("write", ["write_parquet", "write_ipc"])
@pytest.mark.parametrize("first_row_count", [10, 20, 30])
def test_concatenated_files_of_any_size_are_refused(score, write, first_row_count):
    parts = CLEAN[:first_row_count], CLEAN[first_row_count:]
    with pytest.raises(BadFile):
        score(b"".join(write_to_bytes(getattr(part, write)) for part in parts))


@pytest.mark.parametrize("name", ["unused GeoArrow column", "unused parquet GEOMETRY column"])
def test_kept_geometry_is_refused_in_csv_and_written_to_parquet(score, scorer, tmp_path, name):
    with pytest.raises(BadFile, match=r"CSV cannot hold column geometry.*write \.parquet"):
        score(EQUIVALENT_FILES[name], keep=["geometry"])
    score_files(scorer, [tmp_path / "in [1].csv"], tmp_path / "out.parquet", keep=["geometry"])
    assert pl.read_parquet(tmp_path / "out.parquet")["geometry"].to_list() == [WKB_POINT] * 40


def test_arrow_stream_truncated_at_any_offset_is_refused(score):
    for length in range(4, len(ARROW_STREAM), 37):
        with pytest.raises(BadFile):
            score(ARROW_STREAM[:length])


def make_stream_with_replaced_dictionaries():
    text = CLEAN.cast(pl.String).to_arrow(compat_level=pl.CompatLevel.oldest())
    halves = [
        pa.table({name: half[name].dictionary_encode() for name in half.column_names})
        for half in (text[:20], text[20:])
    ]
    return write_arrow(pa.concat_tables(halves), batch_rows=5)


WIDE = CLEAN.select(pl.lit([1]).alias("unused"), pl.all(), fleet=pl.lit("yellow", pl.Categorical))
MULTI_BATCH_FILES = {
    "stream": write_arrow(WIDE[:, ::-1].to_arrow(), batch_rows=5),
    "dictionaries replaced": make_stream_with_replaced_dictionaries(),
    "pandas": write_to_bytes(WIDE.to_pandas().to_feather, chunksize=5),
    "Polars": write_to_bytes(WIDE.write_ipc, record_batch_size=5, compression="zstd"),
}


@pytest.mark.parametrize("name", MULTI_BATCH_FILES)
def test_large_arrow_file_is_read_in_bounded_batches(score, monkeypatch, name):
    expected, sizes = score(CLEAN), []
    monkeypatch.setattr(tables, "_MAX_IN_MEMORY_BYTES", 1_000)
    monkeypatch.setattr(columnar, "_COMBINED_ROWS", 10)
    scored = score(
        MULTI_BATCH_FILES[name], on_progress=lambda rows, _: sizes.append(len(rows.time))
    )
    assert scored.equals(expected)
    assert sizes == [10] * 4


@pytest.mark.parametrize("field", ["duration_seconds", "dropoff_at", "trip_distance"])
def test_unused_column_assignment_is_refused(score, field):
    with pytest.raises(BadFile, match=f"--column {field}=x would not be used"):
        score(CLEAN.with_columns(x=1), reading=ReadOptions(columns={field: "x"}))


def test_field_assigned_twice_is_refused():
    for options in ({"pickup_zone": "a", "PULocationID": "b"}, None), ({"fleet": "a"}, "green"):
        with pytest.raises(ValueError, match="is given twice"):
            ReadOptions(None, None, *options)


@pytest.mark.parametrize("codec", CODECS)
def test_last_date_determines_date_order_of_whole_file(score, monkeypatch, codec):
    monkeypatch.setattr(tables, "_MAX_IN_MEMORY_BYTES", 20)
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 256)
    monkeypatch.setattr(delimited, "MAX_ROW_BYTES", 256)
    rows = '1,2,"03/04/2024 08:30"\n' * 100
    inferred = score(codec.compress(f"{HEADER}{rows}1,2,13/04/2024 08:30\n".encode()))
    assert inferred.head(100).equals(score(HEADER + rows, reading=ReadOptions("dmy")))
    assert inferred.head(1).equals(score(HEADER + "1,2,2024-04-03 08:30\n"))


@pytest.mark.parametrize("content", [HEADER, HEADER.strip(), CLEAN.clear()])
def test_empty_table_gives_header_only(score, tmp_path, content):
    score(content)
    assert (tmp_path / "out.csv").read_text() == "row_idx,prediction\n"


def test_row_idx_is_echoed(score):
    ids = list(range(80, 0, -2))
    assert score(CLEAN.with_columns(row_idx=pl.Series(ids)))["row_idx"].to_list() == ids


@pytest.mark.parametrize("write", ["to_parquet", "to_feather"])
def test_pandas_range_index_is_echoed(score, monkeypatch, write):
    monkeypatch.setattr(batches, "BATCH_ROWS", 15)
    frame = CLEAN.to_pandas()
    frame.index = frame.index.rename("row_idx") * 2 + 1000
    echoed = score(write_to_bytes(getattr(frame, write)))["row_idx"]
    assert echoed.to_list() == list(range(1000, 1080, 2))


def test_column_assignments_override_column_names(score):
    text = "Exported today\n" + CLEAN_CSV.replace(HEADER.strip(), "dropoff_zone,To,when")
    columns = {"PULocationID": "dropoff_zone", "dropoff_zone": "to", "requested_at": "when"}
    assert score(text, reading=ReadOptions(columns=columns)).equals(score(CLEAN))


@pytest.mark.parametrize("store_schema", [False, True])
def test_int96_timestamps_require_times_option(score, store_schema):
    def write_int96(times):
        table = CLEAN.with_columns(times).to_arrow()
        options = {"use_deprecated_int96_timestamps": True, "store_schema": store_schema}
        return write_to_bytes(lambda file: pq.write_table(table, file, **options))

    local = PARSED_TIME.dt.replace_time_zone("America/New_York")
    in_utc = local.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    with pytest.raises(BadFile, match=r"INT96.*--times"):
        score(write_int96(in_utc))
    assert score(write_int96(in_utc), reading=ReadOptions(times="utc")).equals(score(CLEAN))
    if store_schema:  # which records the time zone
        assert score(write_int96(local)).equals(score(CLEAN))
    assert score(write_int96(PARSED_TIME), reading=ReadOptions(times="wall-clock")).equals(
        score(CLEAN)
    )


@given(st.lists(st.text('a ,"\n\r', max_size=6), max_size=30), st.integers(1, 60))
@example(["\r", "a\r", "a", "\r"] * 3, 1)  # not old Mac line ends, though a block has no other
def test_quoted_fields_round_trip_at_any_block_size(notes, block_bytes):
    frame = pl.DataFrame(
        {"pickup_zone": "1", "note": pl.Series([f"<{n}" for n in notes], dtype=str)}
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "_BLOCK_BYTES", block_bytes)
        patch.setattr(delimited, "MAX_ROW_BYTES", 40)
        file = io.BytesIO(frame.write_csv().encode())
        table = delimited.DelimitedTable(file, float, ["note"], exact_text=True)
        assert pl.concat(part for part, _ in table.iter_batches(frame.columns, 7)).equals(frame)


@pytest.mark.parametrize("content", ["prediction\n1\n", ",row_idx,Prediction\n0,0,1\n"])
def test_predictions_of_another_program_are_replaced(score, tmp_path, content):
    (tmp_path / "out.csv").write_text(content)
    assert len(score(CLEAN)) == len(CLEAN)


@pytest.mark.parametrize("content", ["notes on a prediction", "from,to\n1,2\n", b"\0"])
def test_output_with_other_data_requires_force(score, tmp_path, content):
    output, content = (
        tmp_path / "out.csv",
        content.encode() if isinstance(content, str) else content,
    )
    output.write_bytes(content)
    with pytest.raises(BadFile, match="--force"):
        score(CLEAN)
    assert output.read_bytes() == content
    assert score(CLEAN, force=True).equals(score(CLEAN))
    output.write_bytes(b"")
    assert len(score(CLEAN)) == len(CLEAN)


def test_kept_text_in_another_encoding_is_refused_with_remedy(score):
    with pytest.raises(BadFile, match=r"caf.* is not UTF-8; save the file as CSV UTF-8"):
        score(EQUIVALENT_FILES["latin-1 in an unused column"], keep=["note"])


def test_kept_formula_text_is_escaped_in_csv(score):
    notes = pl.Series("=note", ["=1+1", "@SUM(A1)", "-2.5", "+1 212", " =x", "007"])
    kept = score(CLEAN.head(6).with_columns(notes), keep=["=note"])["'=note"]
    assert kept.to_list() == ["'=1+1", "'@SUM(A1)", "-2.5", "'+1 212", "' =x", "007"]


def test_inputs_with_different_schemas_give_one_parquet(scorer, tmp_path):
    yellow = make_tlc_trips(30)
    green = make_tlc_trips(20, prefix="lpep").cast(
        {"passenger_count": pl.Float64, "PULocationID": pl.Int16}
    )
    write_parquet(yellow, tmp_path / "in/a.parquet")
    write_parquet(green, tmp_path / "in/month=2/b.parquet")
    (tmp_path / "in/._a.parquet").write_text("resource fork")
    score_files(scorer, [tmp_path / "in"], tmp_path / "out.parquet", keep=["passenger_count"])
    output = pl.read_parquet(tmp_path / "out.parquet")
    assert output["row_idx"].to_list() == list(range(50))
    assert pl.read_parquet_metadata(tmp_path / "out.parquet")["taxi_eta_bundle"] == scorer.bundle.id
    assert output["passenger_count"].to_list() == [1] * 50
    assert output[:, 1:2].equals(pl.concat(map(scorer.predict_frame, (yellow, green))))

"""A directory yields all its rows, once and in order, or an error that names the file."""

import gzip
import re

import polars as pl
import pytest

from helpers import make_random_requests, write_parquet
from taxi_eta import BadFile
from taxi_eta.io import batches
from taxi_eta.io.sources import list_files
from taxi_eta.scoring.batch import score_files

REQUESTS = make_random_requests(12).with_row_index("row_idx")


@pytest.fixture
def input_directory(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


@pytest.fixture
def score(scorer, input_directory, tmp_path):
    def score_directory(**options):
        score_files(scorer, [input_directory], tmp_path / "out.csv", **options)
        return pl.read_csv(tmp_path / "out.csv")

    return score_directory


def test_files_of_every_format_are_read_in_natural_order(score, scorer, input_directory, tmp_path):
    parts = list(REQUESTS.iter_slices(2))
    parts[0][:1].write_excel(input_directory / "part-0.xlsx")
    parts[0][1:].write_csv(input_directory / "part-1.CSV")
    (input_directory / "part-2.csv.gz").write_bytes(gzip.compress(parts[1].write_csv().encode()))
    parts[2].write_ipc(input_directory / "part-3.feather")
    parts[3].write_parquet(input_directory / "part-9")
    parts[4].write_csv(input_directory / "part-10.txt", separator="\t")
    write_parquet(parts[5], tmp_path / "elsewhere/a.parquet")
    for link in ("part-11", "part-12"):
        (input_directory / link).symlink_to(tmp_path / "elsewhere")
    (input_directory / "cycle").symlink_to(input_directory)
    for note in ("README", "notes.txt", "_SUCCESS", "part-1.CSV.md5", "~$part-1.xlsx"):
        (input_directory / note).write_text("Trips, in parts, exported at 08:30.\n")
    out = score()
    assert out["row_idx"].to_list() == list(range(12))
    assert out[:, 1:].equals(scorer.predict_frame(REQUESTS))


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("b.json", b"{}", "JSON"),
        ("b.xls", b"", "spreadsheet"),
        ("b.csv.zst", b"", "Zstandard"),
        ("b.txt", REQUESTS.write_csv().encode("utf-16"), "UTF-16"),
        ("part-0", REQUESTS.write_ndjson().encode(), "JSON"),
    ],
    ids=lambda value: str(value)[:10],
)
def test_unsupported_format_is_refused_by_name(score, input_directory, name, content, kind):
    REQUESTS.write_csv(input_directory / "a.csv")
    (input_directory / name).write_bytes(content)
    with pytest.raises(BadFile, match=f"{name}: .*{kind}.* is not supported; "):
        score()


def test_data_with_unknown_extension_is_refused(score, input_directory):
    for name in ("a.csv", "a.csv.bak"):
        REQUESTS.write_csv(input_directory / name)
    with pytest.raises(BadFile, match=r"a\.csv\.bak: looks like data"):
        score()


def test_broken_symbolic_link_is_refused(score, input_directory):
    REQUESTS.write_csv(input_directory / "a.csv")
    (input_directory / "2024").symlink_to(input_directory / "unmounted")
    with pytest.raises(BadFile, match="2024: broken symbolic link"):
        score()


def test_partition_directories_are_read_as_columns(score, scorer, input_directory):
    requests = REQUESTS.with_columns(pickup_zone=pl.Series([2, 10, None] * 4))
    for (zone,), part in requests.group_by("pickup_zone"):
        name = f"city=New%20York/PULocationID={zone or '__HIVE_DEFAULT_PARTITION__'}/0.parquet"
        write_parquet(part.drop("pickup_zone"), input_directory / name)
    out = score(keep=["city"]).sort("row_idx")
    assert out[:, 1:2].equals(scorer.predict_frame(requests))
    assert set(out["city"]) == {"New York"}


def test_stored_column_overrides_partition_column(score, scorer, input_directory):
    write_parquet(REQUESTS, input_directory / "PULocationID=1/0.parquet")
    assert score()[:, 1:].equals(scorer.predict_frame(REQUESTS))


@pytest.mark.parametrize(
    ("format_name", "marker", "part"),
    [
        ("Delta", "_delta_log/0.json", "year=2024"),
        ("Iceberg", "metadata/v1.metadata.json", "data/day=1"),
        ("Hudi", ".hoodie/hoodie.properties", "2024/01"),
    ],
)
def test_versioned_table_is_refused(input_directory, format_name, marker, part):
    table = input_directory / "table"
    files = [write_parquet(REQUESTS, table / part / f"{n}.parquet") for n in range(2)]
    (table / marker).parent.mkdir()
    (table / marker).write_text("{}")
    for sources in ([input_directory], [table], [table / part], files):
        with pytest.raises(BadFile, match=f"table: {format_name} tables are not supported.*export"):
            list_files(sources)
    assert list_files(files[:1]) == files[:1]


@pytest.fixture(params=["parquet", "csv", "ipc"])
def write_parts(request, input_directory):
    def write_parts(parts):
        for index, part in enumerate(parts):
            getattr(part, f"write_{request.param}")(input_directory / f"{index}.{request.param}")

    return write_parts


def test_small_files_with_same_layout_form_one_batch(
    scorer, input_directory, tmp_path, write_parts
):
    parts = list(REQUESTS.iter_slices(2))
    parts[4] = parts[4].rename({"requested_at": "lpep_pickup_datetime"})
    write_parts(parts)
    sizes, out = [], tmp_path / "out.csv"
    score_files(
        scorer, [input_directory], out, on_progress=lambda rows, _: sizes.append(len(rows.time))
    )
    assert sizes == [8, 2, 2]
    assert pl.read_csv(out)[:, 1:].equals(pl.concat(map(scorer.predict_frame, parts)))


def test_small_files_over_batch_size_keep_all_rows(score, write_parts, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_ROWS", 3)
    write_parts(REQUESTS.iter_slices(4))
    assert score()["row_idx"].to_list() == list(range(12))


def test_error_in_concatenated_batch_names_source_file(
    scorer, score, input_directory, tmp_path, write_parts
):
    requests = REQUESTS.with_columns(fleet=pl.lit("green"))
    requests[7, "pickup_zone"] = 999
    write_parts(requests.iter_slices(2))
    summary = score_files(scorer, [input_directory], tmp_path / "out.csv").format_summary("")
    assert re.search(r"^1 of 12 .*3\.\w+, row 2: pickup_zone='999'", summary, re.DOTALL)
    requests[9, "fleet"] = "limo"
    write_parts(requests.iter_slices(2))
    with pytest.raises(BadFile, match=r"4\.\w+: fleet 'limo'"):
        score()


def test_ambiguous_dates_beside_day_first_file_are_refused(score, input_directory):
    for day in (12, 13):
        row = f"1,2,{day}/04/2024 8:30:00 AM\n"
        (input_directory / f"{day}.csv").write_text(f"pickup_zone,dropoff_zone,requested_at\n{row}")
    with pytest.raises(BadFile, match="--date-order"):
        score()

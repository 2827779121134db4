import datetime as dt
import io
import os
import pty
import re
import subprocess
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from helpers import (
    REQUEST,
    SCORE_COMMAND,
    TAXI_ETA_COMMAND,
    make_random_requests,
    run_process,
    run_successfully,
    write_parquet,
)
from taxi_eta import BadFile
from taxi_eta.io import batches

BAD_ROWS = (
    "pickup_zone,dropoff_zone,requested_at\n1,2,2024-02-14 8:30\n999,2,2024-02-14 8:30\n1,,soon\n"
)


def test_csv_matches_predict_in_any_time_zone_and_locale(scorer, tmp_path):
    requests = make_random_requests(300)
    source = write_parquet(requests, tmp_path / "in.parquet")
    environment = os.environ | {"TZ": "Asia/Tokyo", "LC_ALL": "C"}
    assert (
        run_successfully(SCORE_COMMAND, source, tmp_path / "out.csv", env=environment).stdout == ""
    )
    output = pl.read_csv(tmp_path / "out.csv")
    assert output.columns == ["row_idx", "prediction"]
    expected = [scorer.predict(request) for request in requests.to_dicts()]
    assert output["prediction"].to_list() == pytest.approx(expected, abs=0.1)


def test_parquet_on_stdin_gives_intervals_on_stdout(scorer):
    requests, piped = make_random_requests(20), io.BytesIO()
    requests.write_parquet(piped)
    output = run_successfully(
        TAXI_ETA_COMMAND, "score", "-", "-", "--intervals", input=piped.getvalue(), text=False
    )
    assert (
        pl.read_csv(output.stdout)
        .drop("row_idx")
        .equals(scorer.predict_frame(requests, intervals=True))
    )


def test_half_hour_offset_column_is_converted(scorer, tmp_path):
    time = pa.array([dt.datetime(2024, 2, 14, 13, 30)], pa.timestamp("us", "+05:30"))  # from UTC
    table = pa.table({"pickup_zone": [132], "dropoff_zone": [230], "requested_at": time})
    pq.write_table(table, tmp_path / "in.parquet")
    output = run_successfully(
        SCORE_COMMAND, tmp_path / "in.parquet", "-", "--keep=requested_at"
    ).stdout
    assert output.splitlines()[1].startswith(f"0,{scorer.predict(REQUEST)},2024-02-14T13:30")
    assert scorer.predict_frame(table.to_pandas()).item() == scorer.predict(REQUEST)


def test_bad_rows_keep_their_position_and_are_counted():
    result = run_process(SCORE_COMMAND, "-", "-", input=BAD_ROWS)
    assert result.returncode == 3
    assert result.stdout.splitlines()[2:] == ["1,", "2,"]
    causes = ("pickup_zone is not a zone", "dropoff_zone is missing", "requested_at is unreadable")
    for phrase in ("2 of 3 rows", "row 2: pickup_zone='999'", *(f"1 where {c}" for c in causes)):
        assert phrase in result.stderr
    filled = run_successfully(SCORE_COMMAND, "-", "-", "--fill-invalid", input=BAD_ROWS)
    assert pl.read_csv(filled.stdout.encode())["prediction"].null_count() == 0


def test_summary_warns_of_dates_outside_training(scorer, taxi_eta, tmp_path):
    def get_summary(*days, status=0):
        times = [f"{day}T08:30:00" for day in days]
        pl.DataFrame(REQUEST | {"requested_at": times}).write_csv(tmp_path / "in.csv")
        return taxi_eta("score", "in.csv", "-", status=status).stderr.splitlines()[-1]

    without_warning = f"Wrote 3 rows, by bundle {scorer.bundle.id}."
    assert get_summary("2019-06-01", "2024-06-01", "never", status=3) == without_warning
    assert "pandemic" in get_summary("2019-06-01", "2020-04-01", "2024-06-01")
    stale = get_summary("2024-06-01", "2026-01-01", "2024-06-01")
    assert stale.startswith(without_warning)
    assert "taxi-eta update --latest --out" in stale


def test_staleness_warning_names_the_fleet(taxi_eta, tmp_path):
    late = {"requested_at": ["2026-01-01T08:30:00"], "service_type": "green"}
    pl.DataFrame(REQUEST | late).write_csv(tmp_path / "in.csv")
    assert "update --latest --fleet green" in taxi_eta("score", "in.csv", "-").stderr


def test_summary_distinguishes_bad_point_from_bad_zone(taxi_eta, tmp_path):
    ends = {"pickup_zone": [None, None, 0], "pickup_lat": [0.0, None, 40.7], "pickup_lon": None}
    pl.DataFrame(REQUEST | ends).write_csv(tmp_path / "in.csv")
    stderr = taxi_eta("score", "in.csv", "-", status=3).stderr
    for cause in ("point is not a latitude", "zone is missing", "zone is not a zone"):
        assert re.search(f"1 where pickup.{cause}", stderr)


def test_assigning_a_field_twice_is_rejected(taxi_eta):
    twice = "--column=pickup_zone=a", "--column=pickup_zone=b"
    assert "given twice" in taxi_eta("score", "in.csv", "-", *twice, status=2).stderr


def test_progress_is_shown_on_a_terminal(tmp_path):
    source = write_parquet(make_random_requests(50_000), tmp_path / "in.parquet")
    controller, terminal = pty.openpty()
    subprocess.run(
        [*SCORE_COMMAND, source, source, tmp_path / "out.csv"], stderr=terminal, check=True
    )
    assert b"Scoring:  50%" in os.read(controller, 1_000)


def test_fleet_option_accepts_brand_names_and_ignores_fleet_column(scorer, taxi_eta):
    pl.DataFrame([REQUEST | {"service_type": "Sedan"}]).write_csv("in.csv")
    with pytest.raises(BadFile, match=r"'Sedan'.*column service_type.*--fleet yellow"):
        taxi_eta("score", "in.csv", "-")
    stdout = taxi_eta("score", "in.csv", "-", "--fleet=Uber").stdout
    assert stdout.splitlines()[1] == f"0,{scorer.predict(REQUEST, fleet='fhvhv')}"
    assert "uber, lyft" in taxi_eta("score", "in.csv", "-", "--fleet=limo", status=2).stderr


def test_distance_option_adds_distance_miles(scorer, taxi_eta):
    requests = make_random_requests(20)
    requests.write_csv("in.csv")
    output = pl.read_csv(taxi_eta("score", "in.csv", "-", "--distance").stdout_bytes)
    assert output.drop("row_idx").equals(scorer.predict_frame(requests, distance=True))


def test_curve_cache_changes_no_prediction(scorer, taxi_eta, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_ROWS", 1_000)
    requests = make_random_requests(5_000).with_columns(
        pl.col("pickup_zone", "dropoff_zone") % 5 + 160,
        pl.col("requested_at").str.replace(r"^.{9}", "2024-02-1"),
    )
    write_parquet(requests, Path("in.parquet"))
    output = pl.read_csv(taxi_eta("score", "in.parquet", "-", "--intervals").stdout_bytes)
    expected = scorer.predict_frame(requests, intervals=True)
    np.testing.assert_allclose(output.drop("row_idx"), expected, rtol=0, atol=0.011)


@pytest.mark.parametrize("options", [[], ["--keep-all"], ["--keep", ",".join(REQUEST)]])
@pytest.mark.parametrize("leading_columns", [{}, {"row_idx": 0, "prediction": 900.0}])
def test_input_glob_without_output_does_not_overwrite_the_last_log(
    taxi_eta, options, leading_columns
):
    logs = [Path("monday.csv"), Path("tuesday.csv")]
    for log in logs:
        pl.DataFrame([leading_columns | REQUEST | {"prediction": 900.0}]).write_csv(log)
    with pytest.raises(BadFile, match="--force"):
        taxi_eta("score", *logs, *options)
    assert logs[1].read_text() == logs[0].read_text()


def test_keep_all_renames_duplicate_blank_and_clashing_columns(taxi_eta):
    row = ",".join(map(str, REQUEST.values()))
    Path("in.csv").write_text(f"{','.join(REQUEST)},note,note,,,Prediction\n{row},a,b,c,d,007\n")
    header, values = taxi_eta("score", "in.csv", "-", "--keep-all").stdout.splitlines()
    assert header.split(",") == [
        *("row_idx", "prediction", *REQUEST),
        *("note", "note_2", "column_6", "column_7", "input_Prediction"),
    ]
    assert values.endswith(f",{row},a,b,c,d,007")


def test_keep_all_aligns_later_files_or_rejects_an_extra_column(taxi_eta):
    pl.DataFrame([REQUEST | {"note": "a", "cab": "b"}]).write_csv("wide.csv")
    pl.DataFrame([{"Cab": "c"} | REQUEST]).write_csv("narrow.csv")
    stdout = taxi_eta("score", "wide.csv", "narrow.csv", "-", "--keep-all").stdout_bytes
    assert pl.read_csv(stdout)["note", "cab"].rows() == [("a", "b"), (None, "c")]
    with pytest.raises(BadFile, match=r"wide.csv: .*column note.*list this file first"):
        taxi_eta("score", "narrow.csv", "wide.csv", "out.csv", "--keep-all")
    assert not Path("out.csv").exists()


def test_help_shows_every_command_summary_uncut(taxi_eta):
    commands = taxi_eta("--help").stdout.partition("Commands:")[2]
    assert "score" in commands
    assert "..." not in commands

import json
import os
import re
import subprocess
import time

import polars as pl
import pytest

from helpers import ROOT, make_random_requests, run_process, run_successfully, write_parquet
from synthetic_trips import generate_trips
from taxi_eta.bundle.migration import read_bundle

pytestmark = pytest.mark.integration

DOCKER = [os.environ.get("DOCKER", "docker")]
IMAGE = "my-eta-test"
GRADED_ARGUMENTS = IMAGE, "/work/in.parquet", "/work/preds.csv"


@pytest.fixture(scope="module", autouse=True)
def built_image():
    run_successfully(DOCKER, "build", "-t", IMAGE, ROOT)


@pytest.fixture
def docker_run(tmp_path):
    tmp_path.chmod(0o777)
    return [*DOCKER, "run", "--rm", "--network=none", "-v", f"{tmp_path}:/work"]


@pytest.mark.parametrize(
    "limits",
    [[], ["--read-only", "--user=1234:1234", "--cpus=1", "--memory=1g"]],
    ids=["plain", "strict"],
)
def test_image_predictions_match_library(docker_run, scorer, tmp_path, limits):
    requests = make_random_requests(5_000)
    write_parquet(requests, tmp_path / "in.parquet").chmod(0o644)
    assert run_successfully(docker_run, *limits, *GRADED_ARGUMENTS).stdout == ""
    expected = scorer.predict_frame(requests)["prediction"].to_list()
    assert pl.read_csv(tmp_path / "preds.csv")["prediction"].to_list() == pytest.approx(
        expected, abs=0.1
    )


def test_image_reads_zone_names_and_accepts_options(docker_run):
    rows = "pickup_zone,dropoff_zone,requested_at\nJFK Airport,1,2024-02-14 13:30 UTC\n0,1,\n"
    assert run_process(docker_run, "-i", IMAGE, "-", "-", input=rows).stderr.startswith(
        "1 of 2 rows"
    )
    filled = run_successfully(docker_run, "-i", IMAGE, "-", "-", "--fill-invalid", input=rows)
    assert pl.read_csv(filled.stdout.encode())["prediction"].count() == 2


def test_image_reads_arrow_and_geocodes_workbook(docker_run, scorer, tmp_path):
    requests = make_random_requests(100)
    requests.write_ipc(tmp_path / "in.arrow")
    run_successfully(docker_run, "--read-only", IMAGE, "in.arrow", "preds.xlsx")
    predictions = pl.read_excel(tmp_path / "preds.xlsx")["prediction"].to_list()
    assert predictions == pytest.approx(scorer.predict_frame(requests)["prediction"], abs=0.1)

    # The typo needs RapidFuzz.
    addresses = pl.DataFrame({"address": ["350 Fifth Avenue, Manhattan", "122 Rivingtn St"]})
    addresses.write_excel(tmp_path / "addresses.xlsx")
    run_successfully(docker_run, "--read-only", IMAGE, "geocode", "addresses.xlsx", "points.csv")
    assert pl.read_csv(tmp_path / "points.csv")["zone"].to_list() == [164, 148]


def test_image_runs_update_cycle_and_preserves_file_owner(docker_run, scorer, tmp_path):
    for name, start in (("march", "2024-03-01"), ("april", "2024-04-01")):
        trips = generate_trips(scorer, 2_000, start, duration_factor=0.85)
        write_parquet(trips, tmp_path / f"{name}.parquet")
    if os.geteuid() == 0:
        os.chown(tmp_path, 1234, 1234)
    taxi_eta = [*docker_run, "--read-only", IMAGE]
    assert run_process(taxi_eta, "grade", "march.parquet", "--check").returncode == 4
    run_successfully(taxi_eta, "update", "march.parquet", "--out=prod")
    run_successfully(
        taxi_eta, "grade", "april.parquet", "--artifacts=prod", "--check", "--report=r.html"
    )
    run_successfully(taxi_eta, "update", "april.parquet", "--artifacts=prod", "--out=prod")
    run_successfully(taxi_eta, "rollback", "prod")
    metadata = json.loads(run_successfully(taxi_eta, "info", "--artifacts=prod", "--json").stdout)
    assert metadata["last_trip_day"] == "2024-03-21"
    assert {path.stat().st_uid for path in tmp_path.glob("prod/**/*")} == {tmp_path.stat().st_uid}
    assert "JFK" in run_successfully(taxi_eta, "trip", "132", "230").stdout
    assert "version" in run_successfully(taxi_eta, "--version").stdout


def test_documented_dockerfile_builds_image_with_updated_bundle(docker_run, scorer, tmp_path):
    for month in ("2024-03", "2024-04"):
        trips = generate_trips(scorer, 2_000, f"{month}-01", duration_factor=0.85)
        write_parquet(trips, tmp_path / f"site/trip-data/yellow_tripdata_{month}.parquet")
        run_successfully(
            docker_run, "--read-only", IMAGE, "update", "--latest", "--tlc=site", "--out=prod"
        )
    page = (ROOT / "docs/operating.md").read_text(encoding="utf-8")
    dockerfile, command = re.findall(r"```(?:dockerfile|console)\n(.*?)```", page, re.DOTALL)
    (tmp_path / "prod.Dockerfile").write_text(dockerfile.replace("my-eta", IMAGE))
    run_successfully(DOCKER, *command.replace("my-eta", IMAGE).split()[1:], cwd=tmp_path)

    info = run_successfully(DOCKER, "run", "--rm", "--user=1234", f"{IMAGE}-prod", "info", "--json")
    metadata = json.loads(info.stdout)
    assert (len(metadata["updates"]), metadata["kept"]) == (2, [])
    assert metadata["id"] == read_bundle(tmp_path / "prod").id


def test_docker_stop_leaves_no_partial_output(docker_run, tmp_path):
    write_parquet(make_random_requests(100_000), tmp_path / "in.parquet")
    name = f"taxi-eta-test-{os.getpid()}"
    process = subprocess.Popen(
        [*docker_run, "--name", name, IMAGE, *["in.parquet"] * 500, "preds.csv"]
    )
    while not list(tmp_path.glob(".*.part")):
        assert process.poll() is None
        time.sleep(0.05)
    run_successfully(DOCKER, "stop", name)
    assert process.wait(timeout=60) == 143
    assert [path.name for path in tmp_path.iterdir()] == ["in.parquet"]


def test_image_dev_predictions_match_library(docker_run, scorer, real_trips, tmp_path):
    dev = pl.read_parquet(real_trips / "samples/dev.parquet")
    write_parquet(dev, tmp_path / "in.parquet")
    run_successfully(docker_run, *GRADED_ARGUMENTS)
    differences = (
        pl.read_csv(tmp_path / "preds.csv")["prediction"] - scorer.predict_frame(dev).to_series()
    )
    assert differences.abs().max() < 0.1

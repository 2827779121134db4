import os
import shutil
import sys
from pathlib import Path

import polars as pl
import pytest

from helpers import ROOT, make_random_requests, run_successfully, write_parquet
from taxi_eta import BadFile
from taxi_eta.bundle.locations import get_shipped_bundle_directory
from taxi_eta.io.options import ReadOptions
from taxi_eta.scoring.batch import score_files

pytestmark = pytest.mark.integration

LOOPBACK_ENVIRONMENT = os.environ | {
    "SPARK_LOCAL_IP": "127.0.0.1",
    "SPARK_LOCAL_HOSTNAME": "localhost",
    "PYSPARK_PYTHON": sys.executable,
    "no_proxy": "localhost,127.0.0.1",
}


def test_cluster_result_equals_local_result(scorer, tmp_path):
    import pyspark

    requests = make_random_requests(30_000).with_row_index("id").cast({"id": pl.Int64})
    requests[7, "pickup_zone"] = 0
    requests = requests.with_columns(  # one dropoff in three is a point
        dropoff_zone=pl.when(pl.col("id") % 3 > 0).then("dropoff_zone"),
        dropoff_latitude=40.7 + pl.col("id") / 300_000,
        dropoff_longitude=-73.98,
    )
    for index, part in enumerate(requests.iter_slices(10_000)):
        write_parquet(part, tmp_path / f"in/{index}.parquet")
    home = shutil.copytree(  # the cluster writes its logs below SPARK_HOME
        Path(pyspark.__file__).parent, tmp_path / "spark", copy_function=os.symlink
    )
    environment = LOOPBACK_ENVIRONMENT | {
        "SPARK_HOME": str(home),
        "SPARK_SCALA_VERSION": "2.13",
        "TAXI_ETA_ARTIFACTS": str(get_shipped_bundle_directory()),
    }
    settings = {
        "spark.ui.enabled": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.executorEnv.TAXI_ETA_ARTIFACTS": "absent",  # so the bundle must come from the driver
    }
    run_successfully(
        [home / "bin/spark-submit", "--master", "local-cluster[2,1,1024]"],
        *(word for name, value in settings.items() for word in ("--conf", f"{name}={value}")),
        *(ROOT / "examples/spark_job.py", tmp_path / "in", tmp_path / "out"),
        env=environment,
        cwd=tmp_path,
    )
    result = pl.read_parquet(tmp_path / "out/*.parquet").sort("id")
    assert result.equals(requests.hstack(scorer.predict_frame(requests, intervals=True)))


CONNECT_JOB = """
import sys
from pyspark.sql import SparkSession
from taxi_eta import BadFile
from taxi_eta.spark import with_predictions

directory = sys.argv[1]
spark = (
    SparkSession.builder.remote("local[1]")
    .config("spark.connect.grpc.binding.address", "127.0.0.1")
    .config("spark.ui.enabled", "false")
    .getOrCreate()
)
assert type(spark).__module__.startswith("pyspark.sql.connect")
spark.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
spark.read.parquet(f"{directory}/in.parquet").write.parquet(f"{directory}/int96")
trips = spark.read.parquet(f"{directory}/int96")
with_predictions(trips)
try:
    with_predictions(trips.withColumnRenamed("requested_at", "tpep_pickup_datetime"))
    sys.exit("a TIMESTAMP with the TLC's name was accepted without times=")
except BadFile as error:
    assert "times=" in str(error)
for times in ("utc", "wall-clock"):
    scored = with_predictions(trips, times=times, fleet="green", training_trips=True)
    scored.drop("requested_at").write.parquet(f"{directory}/{times}")

names = ["pickup_address", "dropoff_address", "arrive_by", "fare.usd", "note", "note"]
rows = [("Grand Central", end, "2024-02-14 18:00", 70, "a", "b") for end in ("JFK Airport", "?")]
planned = with_predictions(spark.createDataFrame(rows).toDF(*names), distance=True, confidence=80)
assert planned.columns[:6] == names
assert [tuple(row)[:6] for row in planned.collect()] == rows
unique_names = [*names[:4], "note_1", "note_2", *planned.columns[6:]]
planned.toDF(*unique_names).coalesce(1).write.parquet(f"{directory}/bookings")
"""


def test_spark_connect_matches_local_results(scorer, tmp_path):
    instants = pl.col("requested_at").str.to_datetime(time_zone="UTC")
    write_parquet(make_random_requests(500).with_columns(instants), tmp_path / "in.parquet")
    environment = LOOPBACK_ENVIRONMENT | {"SPARK_TESTING": "1"}  # its server takes a free port
    run_successfully([sys.executable, "-c", CONNECT_JOB], tmp_path, env=environment, cwd=tmp_path)

    def score_locally(**options):
        reading, out = ReadOptions(fleet="green", **options), tmp_path / "out.parquet"
        score_files(scorer, [tmp_path / "int96"], out, training_trips=True, reading=reading)
        return pl.read_parquet(out).drop("row_idx")

    with pytest.raises(BadFile, match="INT96"):
        score_locally()
    assert not score_locally(times="utc").equals(score_locally(times="wall-clock"))
    for times in ("utc", "wall-clock"):
        remote = pl.read_parquet(tmp_path / times / "*.parquet")
        assert remote["prediction", "training_trips"].equals(score_locally(times=times))

    bookings = pl.read_parquet(tmp_path / "bookings/*.parquet")
    expected = scorer.predict_frame(bookings[:, :3], distance=True, confidence=80)
    assert bookings[:, 6:].equals(expected.cast({"leave_at": pl.Datetime("us")}))
    assert expected["error"].is_null().to_list() == [True, False]

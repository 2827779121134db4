"""Parquet to parquet on a cluster: spark-submit examples/spark_job.py IN OUT"""

import sys

from pyspark.sql import SparkSession

from taxi_eta.spark import with_predictions

source, destination = sys.argv[1:]
spark = SparkSession.builder.appName("taxi-eta").getOrCreate()
with_predictions(spark.read.parquet(source), intervals=True).write.parquet(destination)

"""Files and frames to validated batches, for scoring, grading and training; and output files."""

import os
import sys

# Without this, Polars panics on a table with an INTERVAL column, even if the column is not read.
os.environ.setdefault("POLARS_IMPORT_INTERVAL_AS_STRUCT", "1")
if "polars" in sys.modules:
    sys.modules["polars"].Config.reload_env_vars()

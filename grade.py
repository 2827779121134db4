"""The challenge's harness.

python grade.py           prints the error on data/dev.parquet
python grade.py IN OUT    writes the predictions as the grader's CSV
"""

import sys
from pathlib import Path

ROOT = Path(__file__).parent
sys.path.insert(0, str(ROOT / "pipeline"))  # runs without being installed

from taxi_eta.commands.grade import grade  # noqa: E402
from taxi_eta.commands.score import score  # noqa: E402
from taxi_eta.commands.shared import run_command  # noqa: E402

DEV_PATH = ROOT / "data" / "dev.parquet"

if __name__ == "__main__":
    if sys.argv[1:]:
        run_command(score)
    elif DEV_PATH.exists():
        sys.argv.append(str(DEV_PATH))
        run_command(grade)
    else:
        sys.exit(
            f"error: {DEV_PATH} is missing. Copy the dev set there, or download it with:\n"
            '  pip install ".[data]" && taxi-eta-train data --dev-only'
        )

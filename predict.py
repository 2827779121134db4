"""The challenge's function: a dict with the request's fields in, seconds out."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent / "pipeline"))  # runs without being installed

from taxi_eta import predict

__all__ = ["predict"]

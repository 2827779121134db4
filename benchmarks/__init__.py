"""Speed and memory, measured beside baselines."""

import taxi_eta  # noqa: F401  (turns ONNX Runtime's telemetry off before anything imports it)

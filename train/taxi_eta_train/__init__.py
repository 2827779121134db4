"""Offline training: data -> baseline -> features -> members -> ensemble -> bundle."""

import taxi_eta  # noqa: F401  (turns ONNX Runtime's telemetry off before anything imports it)

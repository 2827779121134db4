"""Evaluation of predictions on finished trips: metrics, the drift check, and their reports."""

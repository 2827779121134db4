"""Queries about routes: duration breakdowns, departure times, matrices and maps."""

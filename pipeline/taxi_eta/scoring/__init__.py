"""Scoring of requests, frames and files, departure times, and helpers for finished trips."""

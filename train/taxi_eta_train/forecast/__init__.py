"""Forecasts of daily trip counts and pace for the next 64 days, by pickup zone and for the city."""

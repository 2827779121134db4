"""Rolling-origin backtests: train up to a date, and test on the year that follows."""

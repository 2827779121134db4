"""Plots the history and the forecast of the city and its two busiest zones."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

from taxi_eta.bundle.locations import get_shipped_bundle_directory
from taxi_eta.bundle.migration import read_bundle
from taxi_eta.domain.zones import Zones
from taxi_eta.system.atomic import open_atomic
from taxi_eta_train.forecast.daily import CITY_ROW, MEASURES, DailySeries, Measure

PLOT_TITLE = "taxi-eta forecast"  # in the file's metadata, where it identifies an earlier output

_SERIES_COUNT = 3
_HISTORY_DAYS = 180


def write_plot(history: DailySeries, forecast: DailySeries, path: Path) -> None:
    """Write a PNG, SVG or PDF file, according to the extension of `path`."""
    zones = Zones(read_bundle(get_shipped_bundle_directory()).read)
    recent_history = history.slice_days(history.day_count - _HISTORY_DAYS, history.day_count)
    busiest_rows = np.argsort(-np.nansum(history.trips, axis=1), kind="stable")[:_SERIES_COUNT]
    figure = Figure(figsize=(11, 6.5), layout="constrained")
    axes_grid = figure.subplots(_SERIES_COUNT, len(MEASURES), sharex=True)
    for row, axes_row in zip(busiest_rows, axes_grid, strict=True):
        name = "All zones" if row == CITY_ROW else zones.get_name(row)
        for measure, axes in zip(MEASURES, axes_row, strict=True):
            _plot_series(axes, recent_history, measure, row, label="history", color="0.45")
            _plot_series(axes, forecast, measure, row, label="forecast", color="C1")
            axes.set_title(f"{name}: {measure}", loc="left")
            axes.spines[["top", "right"]].set_visible(False)
            axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
    handles, labels = axes_grid[0, 0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper right", ncols=2, frameon=False)
    with open_atomic(path) as file:
        figure.savefig(
            file, format=path.suffix[1:].lower(), dpi=100, metadata={"Title": PLOT_TITLE}
        )


def _plot_series(
    axes: Axes, daily: DailySeries, measure: Measure, row: int, *, label: str, color: str
) -> None:
    dates = (daily.first_day + np.arange(daily.day_count)).astype("M8[D]")
    axes.plot(dates, daily[measure][row], color=color, linewidth=1.1, label=label)

"""The `taxi-eta-train forecast` command."""

import tempfile
from pathlib import Path

import click

from taxi_eta.commands.shared import PATH, add_read_options, force_option
from taxi_eta.io.options import ReadOptions

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


@click.command(short_help="Forecast daily trips and pace for 64 days.")
@click.argument("trips", nargs=-1, required=True, type=PATH)
@click.option(
    "--out",
    "output_path",
    default="forecast.csv",
    type=PATH,
    help="Write the forecast to this .csv, .parquet or .xlsx file.",
)
@click.option(
    "--plot",
    "plot_path",
    type=PATH,
    is_flag=False,
    flag_value="forecast.png",
    help="Also plot history and forecast to this .png, .svg or .pdf file, or to forecast.png.",
)
@click.option(
    "--evaluate",
    "origin_count",
    type=click.IntRange(1),
    metavar="N",
    help="Print the SMAPE of forecasts from N earlier origins, and write nothing.",
)
@click.option(
    "--history",
    "history_days",
    type=click.IntRange(1),
    metavar="DAYS",
    help="Fit on at most this many days before each origin.  [default: three years]",
)
@click.option(
    "--contest",
    is_flag=True,
    help="Also fit networks and trees, and select models on the last 64 days. This is slow.",
)
@click.option("--seed", default=0, type=click.IntRange(0), help="Seed the networks and trees.")
@force_option
@add_read_options
def forecast(
    trips: tuple[Path, ...],
    output_path: Path,
    plot_path: Path | None,
    origin_count: int | None,
    history_days: int | None,
    contest: bool,
    seed: int,
    force: bool,
    reading: ReadOptions,
) -> None:
    """Forecast trips and pace, by pickup zone and for the city, for the 64 days after TRIPS.

    Pace is a duration index: at 1.1, trips take 10% longer than usual.
    """
    if plot_path and plot_path.suffix.lower() not in _PLOT_SUFFIXES:
        raise click.BadParameter(f"{plot_path} is not .png, .svg or .pdf", param_hint="--plot")
    from taxi_eta.io.writers import write_frames
    from taxi_eta_train.data.cleaning import load_trip_dataset
    from taxi_eta_train.forecast import results
    from taxi_eta_train.forecast.daily import build_daily_series
    from taxi_eta_train.forecast.model_selection import ForecastConfig
    from taxi_eta_train.runtime.progress import log_duration, log_message

    if not origin_count:
        _check_outputs(output_path, plot_path, trips, force)
    with log_duration("reading"), tempfile.TemporaryDirectory() as cache_directory:
        history = build_daily_series(load_trip_dataset(trips, Path(cache_directory), reading))
    config = ForecastConfig(history_days, contest, seed)
    if origin_count:
        origins = results.list_latest_origins(history, origin_count)
        scores = results.backtest_forecast(history, origins, config)
        click.echo(results.format_backtest_table(scores, history.first_day))
        return
    with log_duration("forecasting"):
        future = results.forecast_daily_series(history, config)
    table = results.build_forecast_table(future)
    write_frames([table], output_path)
    log_message(f"Wrote {output_path}: {table['date'][0]} to {table['date'][-1]}")
    if plot_path:
        from taxi_eta_train.forecast.plot import write_plot

        write_plot(history, future, plot_path)


def _check_outputs(
    output_path: Path, plot_path: Path | None, trips: tuple[Path, ...], force: bool
) -> None:
    """Raise if writing either output would replace a file that this command did not write."""
    from taxi_eta.io.output_checks import check_document_output, check_table_output
    from taxi_eta.io.sources import list_files
    from taxi_eta_train.forecast.results import OUTPUT_COLUMNS

    input_files = list_files(trips)
    check_table_output(output_path, input_files, leading_columns=OUTPUT_COLUMNS, force=force)
    if plot_path:
        from taxi_eta_train.forecast.plot import PLOT_TITLE

        marker, suffix = PLOT_TITLE.encode(), plot_path.suffix.lower()
        check_document_output(plot_path, input_files, marker=marker, suffix=suffix, force=force)

"""The command `taxi-eta-train backtest`."""

import datetime as dt
import tomllib
from pathlib import Path
from typing import Any

import click

from taxi_eta_train.commands.shared import DATE, load_training_data, training_options

_ORIGINS = ("2018-12-18", "2022-12-18", "2023-04-01", "2023-07-01", "2023-10-01")
_TRIALS_FILE = Path(__file__).parents[1] / "backtest" / "trials.toml"


@click.command()
@training_options
@click.option(
    "--origin",
    "origins",
    multiple=True,
    type=DATE,
    default=_ORIGINS,
    help="The first test day; may be repeated.",
)
@click.option(
    "--against",
    multiple=True,
    metavar="NAME",
    help="Compare with a recipe, starter or pair-median.",
)
@click.option(
    "--try",
    "changes",
    multiple=True,
    metavar="KEY=VALUE",
    help="Compare with these settings, joined by ';'.",
)
@click.option("--seeds", default=1, type=click.IntRange(1), help="Seeds per recipe.")
@click.option("--methods", is_flag=True, help="Compare with each switch of docs/methods.md (slow).")
@click.option("--level", is_flag=True, help="Test only the rules that forecast the traffic level.")
def backtest(
    recipe: str,
    overrides: tuple[str, ...],
    origins: tuple[dt.datetime, ...],
    against: tuple[str, ...],
    changes: tuple[str, ...],
    seeds: int,
    methods: bool,
    level: bool,
    **sources: Any,
) -> None:
    """Compare recipes on the year after each origin."""
    from taxi_eta_train.backtest import tables
    from taxi_eta_train.backtest.benchmarks import BENCHMARK_MODELS
    from taxi_eta_train.backtest.origins import Candidate, expand_seeds, run_backtest
    from taxi_eta_train.recipe import load_recipe

    config, trials = load_recipe(recipe, overrides), {}
    if methods:
        groups = tomllib.loads(_TRIALS_FILE.read_text(encoding="utf-8"))
        trials = groups["any"] | groups["curves" if config.curves else "members"]
    trials |= {change: [line.strip() for line in change.split(";")] for change in changes}
    candidates = {name: name if name in BENCHMARK_MODELS else load_recipe(name) for name in against}
    candidates |= {
        label: load_recipe(recipe, [*overrides, *lines]) for label, lines in trials.items()
    }

    dataset, geography = load_training_data(**sources)
    dates, cache_directory = [origin.date() for origin in origins], sources["data"] / "work"
    if level:
        from taxi_eta_train.backtest.level import run_level_backtest

        click.echo(run_level_backtest(dataset, geography, config))
        return

    def run_each_seed(candidate: Candidate) -> list:
        seeded = expand_seeds(candidate, seeds)
        return [run_backtest(dataset, geography, one, dates, cache_directory) for one in seeded]

    reference = run_each_seed(config)
    results = {name: run_each_seed(candidate) for name, candidate in candidates.items()}
    formatters = tables.format_metrics, tables.format_median_errors, tables.format_confidence_levels
    click.echo("\n\n".join(format_result(reference[0]) for format_result in formatters))
    if results:
        click.echo("\n" + tables.format_comparison(reference, results))

"""Whether more trips give lower error: train on a tenth, a third and all of the green trips up to
2022, and test on 2023's. TLC is a directory of the TLC's monthly files.
"""

import datetime as dt
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click
import polars as pl

from taxi_eta.rendering.text_table import format_table
from taxi_eta_train.backtest.origins import run_backtest
from taxi_eta_train.data.cleaning import load_trip_dataset
from taxi_eta_train.data.dataset import DAY, IS_PANDEMIC
from taxi_eta_train.data.geography import load_shipped_geography
from taxi_eta_train.recipe import TrainingConfig, load_recipe

SHARES = {"a tenth": 1 / 10, "a third": 1 / 3, "all": 1.0}

_ORIGIN = dt.date(2023, 1, 1)


def iter_errors_by_share(
    tlc: Path, recipe: TrainingConfig, cache_directory: Path
) -> Iterator[tuple[str, int, float]]:
    """Yield each share's name, trip count and MAE. The samples are nested."""
    training_files = sorted(tlc.glob("green_tripdata_202[12]-*.parquet"))
    test_files = sorted(tlc.glob("green_tripdata_2023-*.parquet"))
    for name, share in SHARES.items():
        (directory := cache_directory / name).mkdir()
        for path in training_files:
            month = pl.read_parquet(path).sample(fraction=1, shuffle=True, seed=0)
            month.head(round(share * len(month))).write_parquet(directory / path.name)
        dataset = load_trip_dataset([directory, *test_files], cache_directory)
        result = run_backtest(dataset, load_shipped_geography(), recipe, [_ORIGIN], cache_directory)
        trip_count = dataset.filter(DAY.cast(pl.Date).lt(_ORIGIN) & ~IS_PANDEMIC).count()
        yield (
            name,
            trip_count,
            result.select((pl.col("prediction") - pl.col("seconds")).abs().mean()).item(),
        )


@click.command(help=__doc__)
@click.argument("tlc", type=click.Path(exists=True, path_type=Path))
@click.option("--recipe", default="draft")
def main(tlc: Path, recipe: str) -> None:
    with tempfile.TemporaryDirectory() as cache_directory:
        rows = list(iter_errors_by_share(tlc, load_recipe(recipe), Path(cache_directory)))
    click.echo(format_table(["green trips", "trained on", "MAE"], rows))


if __name__ == "__main__":
    main()

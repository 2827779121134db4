"""The taxi-eta-train command."""

import os
import sys

import click

from taxi_eta.commands.shared import run_command
from taxi_eta_train.commands.backtest import backtest
from taxi_eta_train.commands.fit import data, fit
from taxi_eta_train.commands.forecast import forecast
from taxi_eta_train.commands.gazetteer import gazetteer


class _DefaultCommandGroup(click.Group):
    def parse_args(self, context: click.Context, arguments: list[str]) -> list[str]:
        has_command = arguments and arguments[0] in (*self.commands, "--help")
        return super().parse_args(context, arguments if has_command else ["fit", *arguments])


@click.group(
    cls=_DefaultCommandGroup,
    commands=[fit, data, backtest, forecast, gazetteer],
    context_settings={"show_default": True},
)
def cli() -> None:
    """Train and test taxi-eta's models. With no command, it runs `fit`."""


def main() -> None:
    # The matrix products are small, and OpenBLAS's idle threads busy-wait.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        run_command(cli)
    except ModuleNotFoundError as error:
        sys.exit(f'error: training needs {error.name}; in a checkout, run pip install ".[train]"')


if __name__ == "__main__":
    main()

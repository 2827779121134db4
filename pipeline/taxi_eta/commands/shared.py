"""Options and error handling that the commands share."""

import atexit
import functools
import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import click

from taxi_eta.domain.fleets import FLEETS, Fleet, normalize_fleet
from taxi_eta.io.options import CHOICES, ReadOptions
from taxi_eta.system.cpu import configure_thread_pools
from taxi_eta.system.errors import TaxiEtaError

BAD_ROWS_STATUS = 3

# The reader checks paths itself, so that every bad file gets the same kind of message.
PATH = click.Path(path_type=Path, allow_dash=True, readable=False)

artifacts_option = click.option(
    "--artifacts",
    type=PATH,
    metavar="DIR",
    help="The bundle to use.  [default: $TAXI_ETA_ARTIFACTS, else the shipped one]",
)
force_option = click.option(
    "--force", is_flag=True, help="Replace the output file, whatever it holds."
)
confidence_option = click.option(
    "--confidence",
    type=float,
    metavar="PERCENT",
    help="The percentage of trips that meet the arrival time, 50 to 95.  [default: 90]",
)
buffer_option = click.option(
    "--buffer-minutes",
    type=float,
    metavar="MINUTES",
    help="Arrive this long before the arrival time.  [default: 0]",
)


def _parse_fleet(
    context: click.Context, parameter: click.Parameter, name: str | None
) -> Fleet | None:
    try:
        return None if name is None else normalize_fleet(name)
    except ValueError as error:
        raise click.BadParameter(str(error)) from error


def _make_fleet_option(default_text: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        "--fleet",
        callback=_parse_fleet,
        metavar=f"[{'|'.join(FLEETS)}]",
        help=f"The kind of vehicle; uber and lyft mean fhvhv.  [default: {default_text}]",
    )


def _parse_column_assignments(
    context: click.Context, parameter: click.Parameter, assignments: tuple[str, ...]
) -> dict[str, str]:
    """Return field -> column name for values of the form FIELD=NAME."""
    columns: dict[str, str] = {}
    for assignment in assignments:
        field, _, name = assignment.partition("=")
        if not name:
            raise click.BadParameter(f"{assignment!r} is not FIELD=NAME")
        if columns.setdefault(field.strip(), name) != name:
            raise click.BadParameter(f"{field} is given twice")
    return columns


fleet_option = _make_fleet_option("yellow")
column_option = click.option(
    "--column",
    "columns",
    multiple=True,
    callback=_parse_column_assignments,
    metavar="FIELD=NAME",
    help="Read FIELD from the column NAME. May be repeated.",
)
_READING_OPTIONS = (
    column_option,
    click.option(
        "--date-order",
        type=click.Choice(CHOICES["date_order"]),
        help="How to read 03/04/2024, if no date in the file proves the order.",
    ),
    click.option(
        "--times",
        type=click.Choice(CHOICES["times"]),
        help="Read times as wall clock despite a time zone, or as UTC without one.",
    ),
    _make_fleet_option("by the file's columns, else yellow"),
)


def add_read_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the reader's options to `command`, which receives them as `reading: ReadOptions`."""

    @functools.wraps(command)
    def wrapper(*arguments: Any, **options: Any) -> None:
        values = {name: options.pop(name) for name in ("columns", *CHOICES)}
        try:
            reading = ReadOptions(**values)
        except ValueError as error:
            raise click.BadParameter(str(error), param_hint="--column") from error
        command(*arguments, reading=reading, **options)

    for option in reversed(_READING_OPTIONS):
        wrapper = option(wrapper)
    return wrapper


def run_command(command: click.Command) -> None:
    """Run a command as a process: an error prints one line, and a signal unwinds the stack."""
    configure_thread_pools()
    os.environ["POLARS_IGNORE_TIMEZONE_PARSE_ERROR"] = "1"  # allows offsets such as +05:30
    # Process 1 of a container ignores `docker stop` unless it has a handler.
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        signal_number = getattr(signal, name, None)  # Windows has no SIGHUP
        if signal_number and signal.getsignal(signal_number) != signal.SIG_IGN:  # as under nohup
            signal.signal(signal_number, lambda number, frame: sys.exit(128 + number))
    succeeded = threading.Event()
    atexit.register(_skip_teardown, succeeded)  # the first to be registered runs last
    try:
        command.main(standalone_mode=False)
        succeeded.set()
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:  # Polars handles Ctrl-C itself while a query runs
        sys.exit(128 + signal.SIGINT)
    except TaxiEtaError as error:
        _exit_with_error(str(error))
    except OSError as error:
        _exit_with_error(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError as error:
        _exit_with_error(f"out of memory: {error}".rstrip(": "))


@contextmanager
def limit_import_overhead() -> Iterator[None]:
    """Cut the time to import the scorer by a quarter. Only for a command that uses no BLAS."""
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its idle threads spin
    gc.disable()  # importing creates no garbage, and each collection would scan every module
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _skip_teardown(succeeded: threading.Event) -> None:
    """Exit without interpreter finalization, which takes as long as scoring 50,000 rows."""
    if succeeded.is_set():
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        os._exit(0)


def _exit_with_error(message: str) -> NoReturn:
    click.echo(f"error: {message}", err=True)
    # Flushing to a full or closed standard output would fail again on exit, so discard it.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    sys.exit(1)

"""The container's entry point: IN OUT as the grader calls it, or any taxi-eta command."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent / "pipeline"))  # runs without being installed

from taxi_eta.commands.score import score
from taxi_eta.commands.shared import run_command

if __name__ == "__main__":
    first_argument = sys.argv[1] if sys.argv[1:] else "--help"
    # A path with a slash or a dot never imports the other commands.
    if first_argument.lstrip("-").isalpha():
        from taxi_eta.commands.cli import cli

        run_command(cli if first_argument in (*cli.commands, "--help", "--version") else score)
    else:
        run_command(score)

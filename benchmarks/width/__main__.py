"""The command behind `make bench-width`."""

import signal
import sys

import click

from benchmarks.responses import BenchmarkError
from benchmarks.width import api, features, ledger, reports, sandbox, synth
from benchmarks.width.costs import HEADING

PARTS = {
    "api": api.generate_rows,
    "features": features.generate_rows,
    "ledger": ledger.generate_rows,
    "reports": reports.generate_rows,
    "sandbox": sandbox.generate_rows,
    "synth": synth.generate_rows,
}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
def main(parts: tuple[str, ...]) -> None:
    """Print a cost table for PARTS (default: all). A ratio of 10 means linear scaling."""
    if sys.platform != "linux":
        raise click.ClickException("The benchmark needs Linux, whose CPU clocks it reads.")
    for signal_number in (signal.SIGTERM, signal.SIGHUP):  # clean up child processes on these too
        signal.signal(signal_number, signal.default_int_handler)
    print(HEADING)
    try:
        for part in parts or PARTS:
            for row in PARTS[part]():
                print(row, flush=True)
    except BenchmarkError as error:
        raise click.ClickException(str(error)) from error


if __name__ == "__main__":
    main()

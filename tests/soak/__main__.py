"""`make soak`: prints a report, and exits with 1 if a check failed."""

import tempfile
from pathlib import Path
from statistics import median

import click

from tests.soak.plans import FULL, QUICK
from tests.soak.run import run_soak

_MAX_SHOWN_PROBLEMS = 40


@click.command()
@click.option("--minutes", type=click.FloatRange(0.05, 60), default=10, show_default=True)
@click.option("--seed", default=1, show_default=True, help="Determines each request and outage.")
@click.option(
    "--planted",
    "inject_faults",
    is_flag=True,
    help="Inject leaks and a wrong charge. The run must fail.",
)
def main(minutes, seed, inject_faults):
    """Load the gateway on loopback while injecting faults, then check every request.

    Under five minutes it keeps only 20 streams open: with more, the heap is still warming up.
    """
    click.echo(f"Soaking for {minutes:g} minutes, with the seed {seed}.")
    with tempfile.TemporaryDirectory() as directory:
        report = run_soak(
            Path(directory), minutes * 60, seed, FULL if minutes >= 5 else QUICK, inject_faults
        )
    click.echo(
        "\n".join(
            [*_format_outcomes(report), "", *_format_load(report), "", *_format_gauges(report), ""]
        )
    )
    if problems := report.problems:
        shown = "\n".join(problems[:_MAX_SHOWN_PROBLEMS])
        raise click.ClickException(f"{len(problems):,} problems, among them:\n{shown}")
    click.echo("No problems.")


def _format_outcomes(report):
    outcomes = report.outcomes
    yield f"{'':40}{'Sandbox':>9}{'Lambda':>9}"
    for name in dict.fromkeys(name for (_, name), _ in outcomes.most_common()):
        yield f"{name:40}{outcomes[False, name]:9,}{outcomes[True, name]:9,}"


def _format_load(report):
    streams = report.open_streams
    yield f"requests: {report.outcomes.total():,}"
    yield f"open streams: median {median(streams):.0f}, max {max(streams)}"
    yield from (f"{name}: {count:,}" for name, count in report.counts.items())


def _format_gauges(report):
    yield "MiB / threads / sockets: idle, in each quarter of the load, and idle again"
    for gauge in report.gauges:
        samples = gauge.before, *map(gauge.get_quarter_median, range(1, 5)), gauge.after
        yield f"{gauge.name:9}" + "".join(
            "{:9.1f}/{:.0f}/{:.0f}".format(*sample) for sample in samples
        )


main()

"""The command behind `make bench`."""

import json
import os
import platform
import signal
import subprocess
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click

from benchmarks import dynalite, gateway, network, peers, report
from benchmarks.dialects import DIALECTS
from benchmarks.measure import Metrics, run_round, run_stubs
from benchmarks.overload.parameters import DEFAULT, QUICK, OverloadParameters
from benchmarks.overload.report import print_table
from benchmarks.overload.scenario import GATEWAYS, measure_overload
from benchmarks.responses import BenchmarkError
from benchmarks.target import Target, install_python
from infra import ROOT
from shannon_gateway.conversation import JsonObject

TARGET_BUILDERS = {
    "gateway": gateway.build_target,
    "litellm": peers.build_litellm_target,
    "portkey": peers.build_portkey_target,
    "tensorzero": peers.build_tensorzero_target,
}


def _parse_target_names(_context: click.Context, _option: click.Parameter, text: str) -> list[str]:
    names = [name.strip().lower() for name in text.split(",")]
    if unknown := set(names) - set(TARGET_BUILDERS):
        raise click.BadParameter(f"{min(unknown)!r} is not one of {', '.join(TARGET_BUILDERS)}")
    return [name for name in TARGET_BUILDERS if name in names]


@click.command(context_settings={"show_default": True})
@click.option(
    "--only",
    default=",".join(TARGET_BUILDERS),
    callback=_parse_target_names,
    help="Gateways to run.",
)
@click.option("--scenario", type=click.Choice(["all", "speed", "overload"]), default="all")
@click.option("--rounds", type=click.IntRange(min=1), default=5, help="Number of speed rounds.")
@click.option("--slots", type=click.IntRange(min=6), default=DEFAULT.slots, help="Model slots.")
@click.option("--quick", is_flag=True, help="Send the minimum of requests, as a smoke test.")
@click.option(
    "--output", type=click.Path(dir_okay=False, path_type=Path), default=ROOT / "build/bench.json"
)
def main(
    only: list[str], scenario: str, rounds: int, slots: int, quick: bool, output: Path
) -> None:
    """Measure the api function and the other gateways."""
    if sys.platform != "linux":
        raise click.ClickException("The benchmark needs Linux, whose CPU clocks it reads.")
    for signal_number in (signal.SIGTERM, signal.SIGHUP):  # clean up child processes on these too
        signal.signal(signal_number, signal.default_int_handler)
    overload_names = [name for name in only if name in GATEWAYS and scenario != "speed"]
    try:
        # Install before isolating the network.
        targets, skipped = _prepare_targets(overload_names if scenario == "overload" else only)
        if "gateway" in overload_names:
            dynalite.install_dynalite()
        network.isolate_process()
        run_metadata = {
            "rounds": rounds,
            "quick": quick,
            "skipped": skipped,
            **_describe_environment(targets),
        }
        summary: JsonObject = {}
        if scenario != "overload":
            summary = report.summarize_rounds(_measure_rounds(targets, rounds, quick))
            report.print_tables(summary, list(summary))
        if overload_names:
            parameters = QUICK if quick else replace(DEFAULT, slots=slots)
            summary["overload"] = _run_overload_scenario(overload_names, parameters)
    except BenchmarkError as error:
        raise click.ClickException(str(error)) from error
    for name, reason in skipped.items():
        print(f"Skipped {name}: {reason}.")
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text(json.dumps(summary | {"run": run_metadata}, indent=2) + "\n")
    print(f"Wrote {output}")


def _run_overload_scenario(names: list[str], parameters: OverloadParameters) -> JsonObject:
    print(f"Overloading {' and '.join(names)}", file=sys.stderr)
    results = {name: measure_overload(name, parameters) for name in names}
    print()
    print_table(results, parameters)
    return results


def _prepare_targets(names: list[str]) -> tuple[list[Target], dict[str, str]]:
    targets, skipped = [], {}
    for name in names:
        try:
            targets.append(TARGET_BUILDERS[name]())
        except peers.UnavailableError as reason:
            skipped[name] = str(reason)
    return targets, skipped


def _measure_rounds(targets: Sequence[Target], round_count: int, quick: bool) -> report.Rounds:
    results: dict[str, dict[str, list[Metrics]]] = {
        target.name: defaultdict(list) for target in targets
    }
    with run_stubs() as stubs:
        for index in range(round_count):
            print(f"Round {index + 1} of {round_count}", file=sys.stderr)
            order = targets[:: -1 if index % 2 else 1]
            for dialect in DIALECTS:
                supporting_targets = [target for target in order if dialect in target.dialects]
                for name, metrics in run_round(
                    supporting_targets, dialect, stubs, quick=quick
                ).items():
                    results[name][dialect.name].append(metrics)
    return results


def _describe_environment(targets: Sequence[Target]) -> dict[str, object]:
    return {
        "versions": {target.name: target.version for target in targets},
        "python": subprocess.check_output([install_python(), "-V"], text=True).split()[1],
        "machine": platform.platform(),
        "cores": os.cpu_count(),
        "load_at_start": round(os.getloadavg()[0], 2),
        "loopback_only": network.is_isolated(),
    }


if __name__ == "__main__":
    main()

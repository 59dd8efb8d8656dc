"""Measures `make synth` in a copy of the checkout. A cold run rebuilds bundles with uv's cache."""

import shutil
import sys
from collections.abc import Iterator

from benchmarks.width.costs import create_temporary_directory, format_row, measure_command
from infra import ROOT


def generate_rows() -> Iterator[str]:
    with create_temporary_directory() as checkout_copy:
        for directory in "functions", "infra", "layers", "requirements", "shannon_cdk":
            shutil.copytree(ROOT / directory, checkout_copy / directory)
        for file in "cdk.json", "gateway.toml":
            shutil.copy(ROOT / file, checkout_copy)
        for state in "cold", "warm":
            command = [sys.executable, "-m", "infra"]
            cost = measure_command(
                command,
                lambda text: f"Wrote {checkout_copy}" in text,
                working_directory=checkout_copy,
                run_count=1,
            )
            yield format_row("`make synth`", state, cost)

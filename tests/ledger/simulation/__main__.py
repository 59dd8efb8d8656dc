"""A long run: python -m tests.ledger.simulation --operations 100000"""

from collections import Counter

import click

from tests.ledger.simulation.memory import MemoryClient
from tests.ledger.simulation.races import BurstScenario
from tests.ledger.simulation.simulator import Simulator
from tests.ledger.simulation.traffic import TrafficScenario

OPERATIONS_PER_RUN = 200


@click.command()
@click.option("--operations", default=100_000, show_default=True)
@click.option("--first-seed", default=0, show_default=True)
def main(operations, first_seed):
    counts = Counter()
    for seed in range(first_seed, first_seed + operations // OPERATIONS_PER_RUN):
        simulator = Simulator(seed, MemoryClient())
        try:
            (TrafficScenario if seed % 4 else BurstScenario)(simulator).run(OPERATIONS_PER_RUN)
        except BaseException as error:
            error.add_note(f"seed {seed}")
            raise
        counts += simulator.counts
    for name, count in sorted(counts.items()):
        click.echo(f"{count:>10,}  {name}")
    click.echo("No invariant was violated.")


main()

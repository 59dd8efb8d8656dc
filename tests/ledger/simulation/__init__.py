"""Runs the real ledger with a seeded scheduler and network faults, against a reference model."""

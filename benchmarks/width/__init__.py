"""Measures the other user-facing operations, each at two input sizes that differ by 10x."""

"""Builds the functions and layers with uv, for Lambda's Python version regardless of the host's."""

from shannon_cdk.packaging.bundles import FUNCTIONS, Architecture, Bundles

__all__ = ["FUNCTIONS", "Architecture", "Bundles"]

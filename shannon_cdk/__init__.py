"""The gateway as a CDK construct, generated from its configuration. See docs/cdk.md."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shannon_cdk.gateway import Gateway

__all__ = ["Gateway"]


def __getattr__(name: str) -> object:
    """Import `Gateway` on first use: the CDK takes seconds to load, and `packaging` needs none."""
    if name != "Gateway":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from shannon_cdk.gateway import Gateway

    return Gateway

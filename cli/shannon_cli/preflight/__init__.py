"""The read-only checks of the `preflight` command."""

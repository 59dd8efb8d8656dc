"""The prepare function."""

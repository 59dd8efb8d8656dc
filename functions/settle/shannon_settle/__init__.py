"""The settle function."""

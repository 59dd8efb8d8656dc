"""Smoke tests of a running gateway, through its public HTTP API."""

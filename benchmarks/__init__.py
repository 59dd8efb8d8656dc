"""Benchmarks. `make bench` compares the api function with other gateways, over loopback."""

"""Benchmarks beside real peers. `python -m benchmarks --help` lists them."""

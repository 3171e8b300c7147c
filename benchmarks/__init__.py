"""Benchmarks against other toolkits. `python -m benchmarks --help` lists them.

A side is one contender, which runs in a separate process; a peer is another toolkit's side.
"""

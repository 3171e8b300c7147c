"""DHAA itself: complexity, allocation, masked attention and the public layer.

Read `complexity.py`, `allocation.py` and `attention.py`, which are the paper's three steps, and
then `layer/call.py`, which joins them.

Axis names, here and in the rest of the package: B rows of a batch, S source (or key) positions,
T target (or query) positions, D model width, H heads, G key heads, E head width, F feed-forward
units, V vocabulary, K beams, N any flat count.
"""

"""Pure JAX: no files, clocks or logging.

Axis names: B rows of a batch, S source (or key) positions, T target (or query) positions,
D model width, H heads, E head width, V vocabulary, K beams, N any flat count.
"""

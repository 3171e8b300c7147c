"""DHAA itself: complexity, allocation, masked attention and the public layer. Pure JAX.

Axis names, here and in the rest of the package: B rows of a batch, S source (or key) positions,
T target (or query) positions, D model width, H heads, G key heads, E head width, F feed-forward
units, V vocabulary, K beams, N any flat count.
"""

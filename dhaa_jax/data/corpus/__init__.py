"""Corpora: reading, cleaning, mixing and splitting. Nothing here imports JAX."""

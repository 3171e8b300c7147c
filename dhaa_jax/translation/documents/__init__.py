"""Translating files, one module for each format. Nothing here needs JAX."""

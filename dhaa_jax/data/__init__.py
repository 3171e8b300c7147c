"""Text on the host, from files to packed arrays. Nothing here imports JAX."""

"""From a corpus on disk to the arrays of a batch. Nothing here imports JAX."""

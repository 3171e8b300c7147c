"""From pairs of sentences to the arrays of a batch. Nothing here imports JAX."""

"""What a model is: its spec, weights, settings and network. Only `network` imports JAX."""

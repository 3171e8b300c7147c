"""All that stands between a user's text and the model. Nothing here imports JAX."""

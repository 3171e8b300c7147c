"""Reading and writing files, once for corpora and documents alike. Nothing here imports JAX."""

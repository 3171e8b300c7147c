"""The Transformer as pure JAX functions, which training and the JAX engine share."""

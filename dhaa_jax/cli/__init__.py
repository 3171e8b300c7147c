"""Arguments and printing. A command imports JAX only after its arguments are found good."""

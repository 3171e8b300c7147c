"""What runs on the devices: the loss, the optimiser and the step under `pmap`. Pure JAX."""

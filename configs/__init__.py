"""The presets, which are installed as `dhaa_jax.configs`."""

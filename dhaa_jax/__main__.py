"""`python -m dhaa_jax` is the `dhaa` command."""

from dhaa_jax.cli.main import main

main()

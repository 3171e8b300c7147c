"""The same as `dhaa eval`."""

import sys

from dhaa_jax.cli.main import main

if __name__ == "__main__":
    main(["eval", *sys.argv[1:]])

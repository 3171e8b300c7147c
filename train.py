"""The same as `dhaa train`."""

import sys

from dhaa_jax.cli.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])

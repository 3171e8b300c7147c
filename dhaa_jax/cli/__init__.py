"""The command line: arguments and printing. JAX is imported only after arguments are checked."""

def native_kernels():
    """The names of the kernels that this processor can run; none if the engine is not built."""
    try:
        import _dhaa_native
    except ModuleNotFoundError:
        return []
    return [kernel.name for kernel in _dhaa_native.kernels()]


def pytest_generate_tests(metafunc):
    """A test runs for each `kernel`, or each `backend`: those kernels and JAX."""
    for name, others in (("kernel", []), ("backend", ["jax"])):
        if name in metafunc.fixturenames:
            metafunc.parametrize(name, [*native_kernels(), *others], scope="module")

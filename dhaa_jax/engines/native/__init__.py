"""The engine for CPUs: int8 matmuls in C++, whose sources are in src/. It imports no JAX."""

"""Altering training pairs, so that a model learns to copy and meets many styles."""

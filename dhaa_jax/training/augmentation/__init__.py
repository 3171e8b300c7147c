"""Data augmentation, from which a model learns to copy spans and to read many styles."""

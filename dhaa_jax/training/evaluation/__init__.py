"""Measuring a model on pairs, and explaining it on one sentence."""

"""The training loop, sizing a run to a time limit, and keeping several hosts in step."""

"""The paper's experiment: a grid of runs, their statistics, figures and report."""

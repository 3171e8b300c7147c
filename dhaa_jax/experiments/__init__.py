"""The paper's study, and the timings of `dhaa bench`."""

"""Devices, disk and time: everything that runs the pure core on real data."""

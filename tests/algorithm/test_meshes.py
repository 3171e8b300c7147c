"""Runs `mesh_cases.py`, since JAX fixes the number of devices when a process first uses it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_the_layer_on_four_simulated_devices():
    cases = Path(__file__).with_name("mesh_cases.py")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", str(cases)]
    env = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "DHAA_TEST_PLATFORM": "cpu"}
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stdout

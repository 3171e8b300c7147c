"""`make accelerator-check`: test and time the project on one GPU, and write one report.

It needs no network and no data set. Each part runs in a process of its own under a time limit, so
the whole takes under ten minutes and one failure does not hide the other results. Without an
accelerator it runs at a size that only shows that it works, and its report stays out of the manual.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
REPORT = ROOT / "benchmarks" / "results" / "accelerator.json"
# Each part's function in `accelerator_parts`, and its limit in seconds on an accelerator.
PARTS = {"machine": 20, "tests": 260, "pmap": 60, "layer": 130, "training": 120}


def _run_part(name: str, small: bool, limit: float | None) -> dict[str, Any]:
    """Return a part's results, or its `error`, and the seconds that it took."""
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "part.json"
        command = [sys.executable, "-m", "benchmarks.accelerator", "--part", name, "--out", out]
        env = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        if small:  # Its time is nearly all compiling.
            env.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
        with subprocess.Popen(
            [*map(str, command), *["--small"] * small], cwd=ROOT, env=env, start_new_session=True
        ) as process:
            try:
                status = process.wait(limit)
                error = status and f"exit status {status}"
            except subprocess.TimeoutExpired:
                error = f"not finished in {limit} seconds"
            finally:
                if process.returncode is None:  # End its test workers and contenders too.
                    os.killpg(process.pid, signal.SIGKILL)
        part = {"error": error} if error else {"results": json.loads(out.read_text())}
    return part | {"seconds": round(time.monotonic() - started)}


def check(out: Path | None, small: bool) -> bool:
    """Run every part, and rewrite the report after each. Return whether all of them passed."""
    report: dict[str, Any] = {"machine": _run_part("machine", small, PARTS["machine"])}
    if "error" in report["machine"]:
        raise SystemExit("JAX does not start")
    small = report["small"] = small or report["machine"]["results"]["platform"] == "cpu"
    if small:
        print("Running at a small size, which measures nothing", flush=True)
    out = out or (ROOT / "build" / REPORT.name if small else REPORT)
    out.parent.mkdir(parents=True, exist_ok=True)
    for name, limit in list(PARTS.items())[1:]:
        part = report[name] = _run_part(name, small, None if small else limit)
        print(f"{name}: {part.get('error', 'passed')}, {part['seconds']} s", flush=True)
        out.write_text(json.dumps(report, indent=1) + "\n")
    print(import_module("benchmarks.tables").accelerator_tables(report), f"Wrote {out}", sep="\n\n")
    return not any("error" in report[name] for name in PARTS)


def main() -> None:
    """Run the check, or one part of it."""
    parser = argparse.ArgumentParser("python -m benchmarks.accelerator", description=__doc__)
    parser.add_argument("--out", type=Path, help="where to write the report")
    parser.add_argument("--small", action="store_true", help="the default on a CPU")
    parser.add_argument("--part", choices=PARTS, help="run this part alone, with no time limit")
    given = parser.parse_args()
    if given.part is None:
        raise SystemExit(not check(given.out, given.small))
    results = getattr(import_module("benchmarks.accelerator_parts"), given.part)(given.small)
    if given.out:
        given.out.write_text(json.dumps(results))
    else:
        print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()

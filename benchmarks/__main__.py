"""Run benchmarks, and store each one's result as JSON. They need Linux and a quiet machine."""

import argparse
import json
import sys
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from benchmarks.harness import ROOT
from dhaa_jax.cli.process import keep_freed_memory
from dhaa_jax.errors import DhaaError
from dhaa_jax.experiments.bench.harness import machine

# Each one's module and function. A module is imported only when it is needed.
BENCHMARKS = {
    "layer-costs": "layer_costs:costs",
    "training": "training:tiny",
    "time-to-quality": "time_to_quality:time_to_quality",
    "warm-start": "warm_start:warm_start",
    "throughput": "engine:throughput",
    "variants": "engine:variants",
    "kernels": "engine:kernels",
    "news": "engine:news",
    "avx2": "engine:avx2",
    "bergamot": "firefox:bergamot",
    "imported": "engine:imported",
    "search": "engine:search",
    "imported-search": "engine:imported_search",
    "latency": "engine:latency",
    "ladder": "presets:presets",
    "quality": "quality:quality",
    "style": "quality:style",
    "text": "text:text",
    "text-time": "text:text_time",
    "replay": "replay:replay",
    "pruned": "pruned:pruned",
    "server": "server:server",
    "start": "commands:start",
    "scaling": "commands:scaling",
    "preparation": "commands:preparation",
}
# The options that name the inputs which a benchmark cannot do without.
_INPUTS = {
    "text": "news",
    "text-time": "news",
    "replay": "replay",
    "news": "news",
    "avx2": "news",
    "variants": "news",
    "bergamot": "bergamot news",
    "imported": "imported",
    "search": "news",
    "imported-search": "imported",
    "pruned": "pruned",
    "time-to-quality": "multi30k",
    "warm-start": "multi30k",
}


def run(name: str, options: argparse.Namespace) -> Any:
    """Run one benchmark, and return its results."""
    return resolve_name(f"benchmarks.{BENCHMARKS[name]}")(options)


def _runnable(given: argparse.Namespace) -> list[str]:
    """The benchmarks to run. One that lacks its input is refused, or under `all` left out."""
    names = []
    for name in BENCHMARKS:
        missing = [f"--{key}" for key in _INPUTS.get(name, "").split() if not getattr(given, key)]
        needs = f"{name} needs {' and '.join(missing)}"
        if name in given.names and missing:
            raise SystemExit(f"error: {needs}")
        if "all" in given.names and missing:
            print(f"{needs}, and is left out", file=sys.stderr)
        elif {name, "all"} & set(given.names):
            names.append(name)
    return names


def main() -> None:
    """Run the benchmarks named on the command line."""
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="+", choices=["all", "report", *BENCHMARKS])
    parser.add_argument("--data", default="tatoeba:spa")
    parser.add_argument("--dtype", nargs="+", default=["float32"], choices=["float32", "bfloat16"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cores", type=int, nargs="+", default=[1, 2], help="beside CTranslate2")
    parser.add_argument("--model", default="en-es", help="a model that was trained on --data")
    parser.add_argument("--news", help="long sentence pairs, as for --data")
    parser.add_argument("--messages", help="a program's translated messages")
    parser.add_argument("--dictionaries", nargs="+", help="words and their senses, for `text`")
    parser.add_argument("--tagged", nargs="+", help="pairs with inline tags, for `text`")
    parser.add_argument("--programs", nargs="+", help="programs' messages, for `text`")
    parser.add_argument(
        "--also",
        nargs=3,
        action="append",
        metavar=("MODEL", "NEWS", "MESSAGES"),
        help="another model and its pairs, for `text`",
    )
    parser.add_argument("--replay", help="a folder of recorded translations, for `replay`")
    parser.add_argument(
        "--imported",
        nargs=2,
        action="append",
        metavar=("MODEL", "PAIRS"),
        help="such as t5-small; may be repeated",
    )
    parser.add_argument(
        "--bergamot",
        nargs=2,
        metavar=("PYTHON", "FOLDER"),
        help="a Python that has Bergamot, and what benchmarks.firefox_model wrote; it needs --news",
    )
    parser.add_argument("--pruned", nargs=2, metavar=("MODEL", "PAIRS"), help="a pruned import")
    parser.add_argument("--multi30k", nargs=2, metavar=("TRAIN", "VALID"), help="as for --data")
    parser.add_argument("--other-script", help="pairs in another script, for `warm-start`")
    parser.add_argument("--joey-python", help="a Python that has Joey NMT; without it, no Joey")
    parser.add_argument("--out", type=Path, default=ROOT / "benchmarks" / "results")
    given = parser.parse_args()
    names = _runnable(given)
    keep_freed_memory()
    for dtype in given.dtype:
        options = argparse.Namespace(**vars(given) | {"dtype": dtype})
        for name in names:
            record = {"machine": machine(), "rounds": given.rounds, "results": run(name, options)}
            file = given.out / dtype / f"{name}.json"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(record, indent=1) + "\n")
            print(f"Wrote {file}", flush=True)
        if "report" in given.names:
            resolve_name("benchmarks.report:write_report")(given.out / dtype, ROOT)


if __name__ == "__main__":
    try:
        main()
    except (DhaaError, FileNotFoundError) as error:
        raise SystemExit(f"error: {error}") from None

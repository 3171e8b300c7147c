"""Stored results as Markdown tables."""

import math
from collections.abc import Callable
from typing import Any

from dhaa_jax.experiments.bench.harness import spread
from dhaa_jax.experiments.study.report import table


def _spread(value: dict[str, float], form: str = ",.0f") -> str:
    return f"{value['median']:{form}} ({value['low']:{form}} to {value['high']:{form}})"


def _speeds(results: dict[str, Any], unit: str) -> str:
    rows = [
        [
            name,
            _spread(r["rate"]),
            _spread(r["speed_of_first"], ".2f") if i else "1",
            f"{r['warm_up_seconds']:.0f}",
            f"{r['peak_mb']:,.0f}",
        ]
        for i, (name, r) in enumerate(results.items())
    ]
    return table(["", unit, "relative time", "warm-up (s)", "peak MB"], rows)


def _layer_costs(results: dict[str, Any]) -> str:
    rows = (
        [name, f"{r['Flax'] / 1e6:,.1f}", f"{r['ours'] / r['Flax']:.2f}"]
        for name, r in results.items()
    )
    return table(["", "Flax (millions)", "ours, relative"], rows)


def accelerator_tables(report: dict[str, Any] | None) -> str:
    """The report of `make accelerator-check`, or the statement that there is none."""
    if report is None:
        return "**It has not been run on a GPU,** so there are no figures."
    machine = report["machine"]["results"]
    parts = {name: report[name] for name in ("tests", "pmap", "layer", "training")}
    summary = [f"On {machine['device']}, with JAX {machine['jax']}:"]
    summary += [f"`{name}` failed: {p['error']}." for name, p in parts.items() if "error" in p]
    tests, pmap, layer, training = (part.get("results") for part in parts.values())
    if tests:
        summary.append(f"{tests['passed']} tests pass.")
    if pmap:
        summary.append(f"The demo learns its corpus to BLEU {pmap['bleu']:.1f}.")
    blocks = [" ".join(summary)]
    if layer:
        blocks.append("\n".join(layer))
    if training:
        blocks.append(_speeds(training, "target tokens/s"))
    return "\n\n".join(blocks)


def _preparation(results: dict[str, Any]) -> str:
    rows = (
        [f"{int(n):,}", f"{r['seconds']:.0f}", f"{r['resume_seconds']:.1f}", f"{r['peak_mb']:,.0f}"]
        for n, r in results.items()
    )
    return table(["pairs", "CPU seconds to prepare", "seconds to resume", "peak MB"], rows)


def _ratios(ours: dict[str, Any], theirs: dict[str, Any]) -> dict[str, float]:
    """How many times as fast we are, round by round."""
    return spread([a / b for a, b in zip(ours["rates"], theirs["rates"], strict=True)])


def _beside_peer(workloads: dict[str, Any]) -> str:
    rows = []
    for workload, results in workloads.items():
        for search, sides in results.items():
            for cores in sorted(name[-1] for name in sides if name.startswith("CTranslate2")):
                ours, theirs = sides[f"dhaa, {cores}"], sides[f"CTranslate2, {cores}"]
                rows.append(
                    [
                        workload if cores == "1" else f"{workload}, {cores} cores",
                        search,
                        f"{ours['rate']['median']:,.0f} / {theirs['rate']['median']:,.0f}",
                        _spread(_ratios(ours, theirs), ".1f"),
                        f"{ours['bleu']:.1f} / {theirs['bleu']:.1f}",
                        f"{ours['peak_mb']:.0f} / {theirs['peak_mb']:.0f}",
                    ]
                )
    header = ["ours / CTranslate2's", "search", "sentences/s", "times as fast", "BLEU", "peak MB"]
    return table(header, rows)


def _beside_bergamot(texts: dict[str, Any]) -> str:
    rows = (
        [
            text,
            name,
            f"{r['rate']['median']:,.0f}",
            _spread(r["speed_of_first"], ".1f") if i else "1",
            f"{r['words']:,}",
            f"{r['peak_mb']:.0f}",
        ]
        for text, results in texts.items()
        for i, (name, r) in enumerate(results.items())
    )
    header = ["sentences", "engine", "sentences/s", "relative time", "words written", "peak MB"]
    return table(header, rows)


def headlines(results: dict[str, Any]) -> dict[str, tuple[str, dict[str, float]]]:
    """For each main workload, the fastest peer's name and how many times as fast we are."""

    def ctranslate2(sides: dict[str, Any]) -> tuple[str, dict[str, float]]:
        return "CTranslate2", _ratios(sides["dhaa, 1"], sides["CTranslate2, 1"])

    found = {f"en-es on news, {search}": ctranslate2(r) for search, r in results["news"].items()}
    for model, searches in results["imported"].items():
        found[f"{model} on news, greedy"] = ctranslate2(searches["greedy"])
    sides = results["bergamot"]["no retry needed"]
    ratios = _ratios(sides["dhaa"], sides["Bergamot, at its fastest"])
    found["Firefox's tiny shape, on news that needs no retry"] = "Bergamot", ratios
    training = results["training"]
    found["training the tiny preset"] = "PyTorch", _ratios(training["dhaa"], training["PyTorch"])
    return found


def _summary(results: dict[str, Any]) -> str:
    rows = ([work, peer, _spread(r, ".1f")] for work, (peer, r) in headlines(results).items())
    return table(["work", "fastest peer", "times as fast as the peer"], rows)


def _start(models: dict[str, Any]) -> str:
    rows = (
        [model, *(_spread(r["seconds"], ".2f") for r in sides.values())]
        for model, sides in models.items()
    )
    return table(["seconds to the first line", "dhaa", "CTranslate2"], rows)


def _scaling(results: dict[str, Any]) -> str:
    rows = (
        [cores, _spread(r["seconds"], ".1f"), f"{1 / r['speed_of_first']['median']:.2f}"]
        for cores, r in results.items()
    )
    return table(["cores", "seconds", "times as fast"], rows)


def _searches(models: dict[str, Any]) -> str:
    rows = (
        [
            f"{model}, {search}",
            f"{r['default']['amount']:,}",
            f"{r['default']['bleu']:.2f} / {r['exact']['bleu']:.2f}",
            f"{r['default']['same_as_first']:.1%}",
            f"{r['exact']['seconds'] / r['default']['seconds']:.1f}",
        ]
        for model, results in models.items()
        for search, r in results.items()
    )
    return table(["default / exact", "sentences", "BLEU", "equal texts", "times as fast"], rows)


def _variants(results: dict[str, Any]) -> str:
    def cells(result: dict[str, Any]) -> list[str]:
        time = result["speed_of_first"]
        speed = {"median": 1 / time["median"], "low": 1 / time["high"], "high": 1 / time["low"]}
        return [
            _spread(speed, ".2f") if time["low"] < time["high"] else f"{speed['median']:.2g}",
            f"{result['bleu']:.2f}",
        ]

    rows = (
        [name, *(c for sides in results.values() for c in cells(sides[name]))]
        for name in results["greedy"]
    )
    return table(["", *(f"{s}, {what}" for s in results for what in ("speed", "BLEU"))], rows)


def _presets(results: dict[str, Any]) -> str:
    def settings(preset: dict[str, Any] | None) -> str:
        if not preset:
            return ""
        margin = f", margin {preset['margin'] or math.inf:g}" if preset["beam"] > 1 else ""
        return f"beam {preset['beam']}{margin}, budget {preset['budget']:g}"

    rows = (
        [
            name,
            settings(r.get("rung")),
            f"{1 / r['speed_of_first']['median']:.2f}",
            f"{r['bleu']:.2f}",
        ]
        for name, r in results.items()
        if not name.startswith("CTranslate2")
    )
    return table(["", "settings", "times as fast", "test BLEU"], rows)


def _server(results: dict[str, Any]) -> str:
    statuses = ", ".join(f"{count:,} × {status}" for status, count in results["statuses"].items())
    memory = ", ".join(map(str, results["memory_mb"]))
    rows = {
        "one client, one sentence": f"{results['added_ms']:.1f} ms more than the library",
        "32 clients, 16 sentences a request": (
            f"{results['throughput']:.0%} of the library's throughput"
        ),
        "1.5 times that load, with a latency target of 200 ms": (
            f"{results['within_latency']:.1%} within it and {results['refused']} refused, "
            f"at a mean speed of {results['mean_speed']:.2f}"
        ),
        "ten times that load, in three runs, with 15% of requests malformed or abandoned": (
            f"{statuses}; {results['wrong']} wrong; {memory} MB after each run"
        ),
    }
    return table(["load", "result"], map(list, rows.items()))


def _pruned(results: dict[str, Any]) -> str:
    rows = (
        [
            budget,
            _spread(results["budgets"][budget]["speed_of_first"], ".2f"),
            *(f"{bleu:.2f}" for bleu in ways.values()),
        ]
        for budget, ways in results["allocations"].items()
    )
    ways = [f"BLEU, by {way}" for way in results["allocations"]["1"]]
    return table(["budget", "relative time", *ways], rows)


def _quality(results: dict[str, Any]) -> str:
    def both(title: str, cell: Callable[[Any], str]) -> list[str]:
        kinds = ([r[side] for side in ("dhaa", "Apertium") if side in r] for r in results.values())
        return [title, *(" / ".join(map(cell, sides)) for sides in kinds)]

    def share(kept: int, count: int) -> str:
        return f"{kept / count:.1%}" if count else "none"

    rows = [
        ["lines", *(f"{r['lines']:,}" for r in results.values())],
        both("BLEU", lambda r: f"{r['bleu']:.1f}"),
        both("chrF", lambda r: f"{r['chrf']:.1f}"),
        both("protected spans kept", lambda r: share(*r["spans"])),
        both("names kept", lambda r: share(*r["names"])),
        ["lines flagged", *(share(r["dhaa"]["flagged"], r["lines"]) for r in results.values())],
        ["rank correlation of confidence with chrF"]
        + [f"{r['dhaa']['confidence_correlation']:.2f}" for r in results.values()],
    ]
    return table(["ours / Apertium's", *results], rows)


def _text(models: dict[str, Any]) -> str:
    rows = (
        [model, name, f"{r['count']:,}", f"{r['handled']:.1f}", f"{r['plain']:.1f}"]
        for model, scores in models.items()
        for name, r in scores.items()
    )
    return table(["model", "", "cases", "default", "with --plain"], rows)


def _text_time(times: dict[str, Any]) -> str:
    rows = ([name, _spread(r | {"median": r["handled"]}, ".2f")] for name, r in times.items())
    return table(["", "time against --plain"], rows)


def _replay(directions: dict[str, Any]) -> str:
    def row(name: str, results: list[dict[str, int]]) -> list[str]:
        lines, untouched = (sum(r[key] for r in results) for key in ("lines", "untouched"))
        return [name, f"{lines:,}", f"{untouched / lines:.1%}"]

    ranked = sorted(directions.items(), key=lambda d: d[1]["untouched"] / d[1]["lines"])
    rows = [row(f"all {len(ranked)} directions", [*directions.values()])]
    rows += (row(name, [result]) for name, result in ranked[:3])
    return table(["all, and the worst three", "sentences", "untouched"], rows)


def tables(results: dict[str, Any]) -> dict[str, str]:
    """Each table, by the name that marks its place in the manual."""
    styles = (
        [name, f"{r['handled']:.1f}", f"{r['plain']:.1f}"] for name, r in results["style"].items()
    )
    return {
        "style": table(["source", "BLEU", "with --plain"], styles),
        "text": _text(results["text"]),
        "text-time": _text_time(results["text-time"]),
        "replay": _replay(results["replay"]),
        "quality": _quality(results["quality"]),
        "server": _server(results["server"]),
        "pruned": _pruned(results["pruned"]),
        "layer-costs": _layer_costs(results["layer-costs"]),
        "accelerator": accelerator_tables(results["accelerator"]),
        "training": _speeds(results["training"], "target tokens/s"),
        "summary": _summary(results),
        "ctranslate2": _beside_peer(
            {
                "en-es, news": results["news"],
                "en-es, news, AVX2 alone": results["avx2"],
                "en-es, short sentences": results["throughput"],
                "en-es, one sentence a call": results["latency"],
                **{f"{model}, news": r for model, r in results["imported"].items()},
            }
        ),
        "scaling": _scaling(results["scaling"]),
        "bergamot": _beside_bergamot(results["bergamot"]),
        "search": _searches({"en-es": results["search"], "t5-small": results["imported-search"]}),
        "variants": _variants(results["variants"]),
        "kernels": _variants(results["kernels"]),
        "ladder": _presets(results["ladder"]),
        "start": _start(results["start"]),
        "preparation": _preparation(results["preparation"]),
    }

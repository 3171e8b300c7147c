"""A model's speed presets, against CTranslate2's beam sizes and against lower budgets alone."""

from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from matplotlib.figure import Figure

from benchmarks.harness import Side, running
from benchmarks.peer import exported, fastest, held_out, one_call, scored
from dhaa_jax.experiments.bench.harness import speeds
from dhaa_jax.storage.lookup import open_model

PEER_BEAMS = 4, 3, 2, 1


def presets(options: Namespace) -> dict[str, Any]:
    """Measure on the test split and one core. The presets were chosen on the validation split."""
    model, pairs = open_model(options.model), held_out(options, "test")
    calls = one_call(pairs)
    ours = Side("dhaa_translation", cores=1, model=options.model)
    settings: dict[str, dict[str, Any]] = {"default": {}}
    settings |= {
        f"speed {preset.speed:g}": {"speed": preset.speed} for preset in model.speed_presets
    }
    for tier in reversed(model.spec.tiers[:-1]):
        settings[f"budget {tier / model.spec.heads:g}"] = {"budget": tier / model.spec.heads}
    contenders = {name: partial(ours.run, calls=calls, **flags) for name, flags in settings.items()}
    with exported(options.model) as export:
        sides = {"dhaa": ours}
        for beam in PEER_BEAMS:
            side = Side("ctranslate2_translation", cores=1, **fastest(export, 1, calls, beam))
            sides[name := f"CTranslate2, beam {beam}"] = side
            contenders[name] = partial(side.run, calls=calls, beam=beam)
        with running(sides):
            results = scored(speeds(contenders, options.rounds), pairs)
    for preset in model.speed_presets:
        results[f"speed {preset.speed:g}"]["rung"] = msgspec.to_builtins(preset)
    return results


def draw(results: dict[str, Any], file: Path) -> None:
    """Plot BLEU against sentences per second."""
    figure = Figure(figsize=(8, 4.6), layout="constrained")
    axes = figure.subplots()

    def plot(chosen: list[Any], style: str, label: str | None, colour: str) -> None:
        points = [r["rate"]["median"] for r in chosen], [r["bleu"] for r in chosen]
        axes.plot(*points, style, color=colour, label=label)

    def note(result: dict[str, Any], text: str, colour: str, offset: tuple[int, int]) -> None:
        point = result["rate"]["median"], result["bleu"]
        axes.annotate(text, point, offset, textcoords="offset points", color=colour, fontsize=8)

    def named(*prefixes: str) -> dict[str, Any]:
        return {name: r for name, r in results.items() if name.startswith(prefixes)}

    on_front = sorted(named("speed").values(), key=lambda result: result["rate"]["median"])
    plot(on_front, "-", None, "C0")
    plot(
        [r for r in on_front if r["rung"]["budget"] == 1],
        "o",
        "--speed: all heads, less search",
        "C0",
    )
    plot([r for r in on_front if r["rung"]["budget"] < 1], "s", "--speed: fewer heads", "C2")
    plot(
        list(named("default", "budget").values()), ".:", "--budget alone, at the default beam", "C1"
    )
    plot(list(named("CTranslate2").values()), "o-", "CTranslate2 int8, same weights", "gray")
    for beam in {max(PEER_BEAMS), min(PEER_BEAMS)}:
        note(results[f"CTranslate2, beam {beam}"], f"beam {beam}", "gray", (-16, -15))
    for name, result in named("budget").items():
        note(result, name, "C1", (-54, -9))
    for result in on_front:
        if (preset := result["rung"])["beam"] == 1:
            colour = "C0" if preset["budget"] == 1 else "C2"
            note(result, f"greedy, budget {preset['budget']:g}", colour, (7, 2))
    note(results["default"], "default", "C0", (-14, 8))
    axes.set(xlabel="sentences a second on one core", ylabel="test BLEU")
    axes.set_xlim(0, 1.2 * axes.get_xlim()[1])
    axes.margins(y=0.08)
    axes.grid(alpha=0.3)
    axes.legend(loc="lower left", fontsize="small")
    figure.savefig(file, dpi=100)

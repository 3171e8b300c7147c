"""`dhaa explain`, which shows how one sentence gets its heads."""

import json
from dataclasses import asdict, astuple
from itertools import count, groupby
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import click

from dhaa_jax.algorithm.policies import is_user_policy
from dhaa_jax.cli import options, process
from dhaa_jax.cli.terminal import say, show_table
from dhaa_jax.errors import DhaaError

if TYPE_CHECKING:
    from dhaa_jax.training.evaluation.explanation import Explanation

_RANKED_BY = {"length": "its length", "shuffled": "a hash of its text"}


def _free_name() -> Path:
    names = (Path("attention.png" if n == 1 else f"attention-{n}.png") for n in count(1))
    return next(name for name in names if not name.exists())


def _show_routing(found: "Explanation") -> None:
    """Print a row for each piece and a column for each block, with a mark for each head in use."""

    def marks(used: list[int]) -> str:
        return "".join("#" if head in used else "." for head in range(1, found.heads + 1))

    for _, stack in groupby(found.routing, lambda block: block.block.split()[0]):
        blocks = list(stack)
        columns = [[block.block, *map(marks, block.heads)] for block in blocks]
        show_table(zip(["piece", *blocks[0].pieces], *columns, strict=True))
        print()
    [outcome] = found.tiers
    mean = fmean(fmean(map(len, block.heads)) for block in found.routing)
    rows = {
        "heads": f"{mean:.1f} of {found.heads} for a piece, marked #",
        "MFLOPs": f"{outcome.mflops:.1f}, {outcome.flop_share:.0%} of those with all heads",
        "translation": outcome.text,
    }
    show_table(rows.items())


def _show(found: "Explanation", policy: str, total: int, why: str) -> None:
    ranked_by = _RANKED_BY.get(policy, "C")
    if is_user_policy(policy):
        ranked_by = f"{policy}, which gives {found.policy_score:.4g}"
    scaled = f"V / {found.scale[0]:.3f} and L / {found.scale[1]:.3f}"
    above = f"above {found.rank:.0%} of the training sentences, weighted by length"
    steps = {
        "pieces": " ".join(found.pieces),
        "variance V": f"{found.variance:.3f}",
        "length L": f"{found.length} pieces",
        "complexity C": f"{found.complexity:.3f}, the harmonic mean of {scaled}",
        "rank": f"by {ranked_by}, {above}",
        "heads": f"{found.heads} of {total}, {why}",
    }
    show_table(steps.items())
    print()
    rows = [("heads", "MFLOPs", "share", " score", "translation")]
    for heads, text, score, mflops, share in map(astuple, found.tiers):
        label = f"* {heads}" if heads == found.heads else f"  {heads}"
        rows.append((label, f"{mflops:6.1f}", f"{share:5.0%}", f"{score:6.2f}", text))
    show_table(rows)


@click.command()
@options.model_argument
@click.argument("sentence", help="One sentence, in quotes.")
@options.loading_options
@options.path_option("--png", "FILE", "A new file; by default attention.png.")
@options.json_option
@options.search_options
def command(
    model: str,
    sentence: str,
    engine: str,
    threads: int | None,
    png: Path | None,
    as_json: bool,
    **search: Any,
) -> None:
    """Show how a sentence gets its heads, and its translation at each tier."""
    if png and png.exists():
        raise DhaaError(f"{png} would be overwritten; give a new file")
    if any("\ud800" <= character <= "\udfff" for character in sentence):
        raise DhaaError("the sentence is not valid text; set the terminal to UTF-8")
    process.tune(threads)
    from dhaa_jax.training.evaluation.explanation import draw_attention, explain
    from dhaa_jax.translation.options import make_request
    from dhaa_jax.translation.pipeline import Pipeline

    pipeline = Pipeline.load(model, engine=engine, threads=threads)
    spec, allocation = pipeline.model.spec, pipeline.model.allocation
    request = make_request(pipeline.model, plain=True, detailed=True, **search)
    explanation, maps = explain(pipeline, sentence, request)
    if as_json:
        print(json.dumps(asdict(explanation), ensure_ascii=False))
    elif spec.router:
        _show_routing(explanation)
    else:
        why = "as asked" if request.heads else f"at budget {request.budget:g}"
        _show(explanation, allocation.policy, spec.heads, why)
    if not (allocation.elastic or spec.router):
        say("This model is not elastic, so expect poor text at a tier that it was not trained for.")
    image, png = draw_attention(maps, spec.heads), png or _free_name()
    png.parent.mkdir(parents=True, exist_ok=True)
    png.write_bytes(image)
    say(f"The picture of its attention is in {png}.")

"""`dhaa bench data`: how fast the host makes batches, with no device to wait for."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial

from dhaa_jax.experiments.bench.harness import speeds, timed
from dhaa_jax.experiments.bench.report import Report
from dhaa_jax.experiments.bench.samples import Sample, walk
from dhaa_jax.model.settings.model_settings import as_static
from dhaa_jax.model.settings.schema import Config, as_dict, changed
from dhaa_jax.runtime import Progress
from dhaa_jax.training.plan import DataPlan
from dhaa_jax.training.pools import PoolMaker


def _build_steps(config: Config, maker: PoolMaker, sample: Sample) -> None:
    for _ in walk(DataPlan(config, maker), config, sample):
        pass


def measure(
    config: Config, sample: Sample, workers: Sequence[int], rounds: int, progress: Progress
) -> Report:
    """Time the way from encoded pairs to each step's arrays, for each number of workers.

    A round is a run of two pools, which leaves no work behind to slow the next contender.
    """
    config = changed(as_static(config), {"train.epochs": 2})
    tokens, contenders = 2 * len(sample.pairs.targets.ids), {}
    with ExitStack() as stack:
        for count in workers:
            maker = PoolMaker(config, sample.vocabulary, sample.pairs, count)
            stack.enter_context(closing(maker))
            contenders[count] = timed(partial(_build_steps, config, maker, sample), tokens)
        results = speeds(contenders, rounds, progress)
    rows = [
        {
            "workers": count,
            "tokens_per_second": result["rate"],
            "relative_time": result["speed_of_first"],
            "start_seconds": result["warm_up_seconds"],
        }
        for count, result in results.items()
    ]
    used = ", ".join(name for name, share in as_dict(config.augment).items() if share)
    augmentation = f"augmentation of {used}" if used else "no augmentation"
    title = f"Making batches of {len(sample.pairs):,} pairs of {sample.name}, with {augmentation}"
    note = (
        f"Medians and ranges of {rounds} rounds of augmenting, packing and filling rows. Scoring "
        "the pairs for their heads is the device's work, and is left out. The start is the time to "
        "learn the corpus's words and to launch the workers. Tokens are those of the targets."
    )
    return Report(title, rows, "tokens_per_second", note)

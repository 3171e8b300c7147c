"""Taking a run's steps, and saving and restoring its state. Stops do not change the result."""

import math
import time
from dataclasses import asdict
from functools import cached_property, partial
from itertools import compress
from operator import call
from typing import Any

import jax
import numpy as np

from dhaa_jax.data.batching.encoding import EncodedPairs
from dhaa_jax.errors import DhaaError
from dhaa_jax.model.model import Model
from dhaa_jax.model.network.params import Params, to_params, to_weights
from dhaa_jax.model.settings.model_settings import ModelExtras, model_of
from dhaa_jax.model.settings.schema import Config
from dhaa_jax.model.weights import named_arrays
from dhaa_jax.storage.checkpoint import model_contents, read_extras
from dhaa_jax.text.languages import Langs
from dhaa_jax.text.tokens import TokenIds
from dhaa_jax.text.vocabulary import Vocabulary
from dhaa_jax.training import hosts
from dhaa_jax.training.calibration import calibrate
from dhaa_jax.training.compiled.initial_weights import initial_weights, start_by_copying
from dhaa_jax.training.compiled.optimiser import learning_rate
from dhaa_jax.training.fine_tuning import inherited_speed_presets
from dhaa_jax.training.plan import DataPlan, StepCounts, StepInput, WaitFor
from dhaa_jax.training.pools import PoolMaker
from dhaa_jax.training.progress import TrainProgress
from dhaa_jax.training.stepper import StepOutput, Stepper, network_of
from dhaa_jax.training.warm_start import WarmStart, initial_table

CALIBRATION_SAMPLE = 20_000


class Trainer:
    """Takes the steps of a run: `plan` gives their inputs, and `stepper` computes them.

    The weights start as those of the model `start`, or else at random, with the embedding table of
    `warm` if that is given. `requests` holds "stop" or "save" once any host has asked for it.
    """

    def __init__(
        self,
        config: Config,
        vocabulary: Vocabulary,
        pairs: EncodedPairs,
        start: Model | None = None,
        langs: Langs | None = None,
        warm: WarmStart | None = None,
    ) -> None:
        self.config, self.vocabulary, self.pairs = config, vocabulary, pairs
        self.network = network_of(config, vocabulary)
        self.plan = DataPlan(config, PoolMaker(config, vocabulary, pairs))
        self.progress = TrainProgress()
        self.requests: set[str] = set()
        self.extras = ModelExtras(langs, pairs.length_ratio(), warm.origin if warm else None)
        if start:
            self.extras = self.extras._replace(
                length_ratio=max(self.extras.length_ratio, start.limits.length_ratio),
                warm_start=start.provenance.warm_start,
                speed_presets=inherited_speed_presets(start, config),
            )
        self.epoch_steps = 0  # an estimate, from the number of batches in the latest pool
        self._start, self._warm = start, warm
        self._all_tokens = pairs.tokens_in(config.train.epochs)
        self._in_flight: tuple[int, StepOutput, StepCounts] | None = None

    @cached_property
    def stepper(self) -> Stepper:
        """The state on the devices, which is initialised on first use unless it was restored."""
        spec, seed = self.network.spec, self.config.seed
        weights = self._start.weights if self._start else initial_weights(spec, seed)
        if self._warm:
            table = hosts.broadcast(initial_table(self._warm, weights.embedding, seed))
            weights = start_by_copying(weights._replace(embedding=table))
        return Stepper(self.config.train, self.network, to_params(spec, weights))

    @property
    def done(self) -> float:
        """The completed fraction of the run, from 0 to 1."""
        limits = self.config.train.max_steps, self.progress.planned_steps
        steps = self.progress.step / min(limit or math.inf for limit in limits)
        return max(steps, self.progress.tokens / self._all_tokens)

    @property
    def epochs_done(self) -> float:
        """The number of epochs completed, as a fraction counted in tokens."""
        return self.progress.tokens / (self._all_tokens / self.config.train.epochs)

    @property
    def warmup_steps(self) -> int:
        """The length of the warm-up: `train.warmup_steps`, but at most half of the run."""
        lengths = self.progress.expected_steps, self.progress.planned_steps
        return min([self.config.train.warmup_steps, *(steps // 2 for steps in lengths if steps)])

    @property
    def before_elastic(self) -> bool:
        """Whether an elastic run is still in its first phase, which trains with all heads."""
        train = self.config.train
        return train.elastic and train.elastic_from > 0 and self.done <= train.elastic_from

    def _learning_rate(self) -> float:
        train, progress = self.config.train, self.progress
        if progress.step == 0:
            steps = self.epoch_steps * train.epochs
            progress.expected_steps = min(steps, train.max_steps or steps)
        return learning_rate(train, progress.step, self.warmup_steps, self.done)

    def _next_input(self, wait_for: WaitFor) -> tuple[StepInput, StepCounts]:
        """Build the next step's input, and count the time that the devices wait for it."""
        started, is_first = time.perf_counter(), not self.epoch_steps
        if not self.plan.pool:
            pool = self.plan.begin_pool(self.progress, self.stepper.embedding, wait_for)
            self.epoch_steps = len(pool.batches) * self.plan.maker.per_epoch
        elastic = self.config.train.elastic and not self.before_elastic
        work, counts = self.plan.step_input(self.progress, elastic)
        last: Any = self._in_flight[1].gradient_norm if self._in_flight else None
        devices_are_idle = not hasattr(last, "is_ready") or last.is_ready()
        if devices_are_idle:
            kind = "start_seconds" if is_first else "data_seconds"
            self.progress.add(**{kind: time.perf_counter() - started})
        return work, counts

    def step(self, stop: bool = False, save: bool = False, wait_for: WaitFor = call) -> None:
        """Start the next step. Its totals are read a step later, so the device never waits.

        A request to stop or save travels with the gradient, and so shows in `requests` at the
        same step on every host. Waiting for a pool and compiling go through `wait_for`; should it
        raise, the trainer can still be saved as it was before this step.
        """
        train, progress, stepper = self.config.train, self.progress, self.stepper
        work, counts = self._next_input(wait_for)
        if not stepper.is_compiled(work):
            self.wait()
            started = time.perf_counter()
            wait_for(partial(stepper.compile, work))
            progress.add(start_seconds=time.perf_counter() - started)
        progress.learning_rate = self._learning_rate()
        output = stepper.step(work, progress.learning_rate, (stop, save))
        self.wait()
        progress.step += 1
        # Progress counts tokens before augmentation, since their total is known in advance.
        progress.tokens += counts.corpus_tokens
        self._in_flight = progress.step, output, counts
        if train.average and self.done > 1 - train.average:
            progress.averaged += 1
            stepper.average(progress.averaged)
        self.plan.advance(progress, stepper.embedding)

    def run_epoch(self) -> None:
        """Take the rest of this epoch's steps, and wait for them."""
        epoch = self.progress.epoch
        while self.progress.epoch == epoch:
            self.step()
        self.wait()

    def wait(self) -> None:
        """Wait for the step in flight, and add its totals to the progress."""
        if not self._in_flight:
            return
        (step, output, counts), self._in_flight = self._in_flight, None
        totals, norm, requested = jax.device_get(output)
        if not (math.isfinite(totals.nll) and math.isfinite(norm)):
            raise diverged(step)
        self.progress.add(**totals._asdict(), gradient_norm=norm, steps=1, flops=counts.flops)
        self.progress.add(heads=counts.heads, source_tokens=counts.source_tokens)
        self.requests.update(compress(("stop", "save"), requested))

    @cached_property
    def _calibration_sample(self) -> TokenIds:
        order = np.random.RandomState(self.config.seed).permutation(len(self.pairs))
        return self.pairs.sources.take(order[:CALIBRATION_SAMPLE])

    def model(self) -> Model:
        """A copy of the model as it stands, freshly calibrated."""
        self.wait()
        weights = to_weights(self.network.spec, self.stepper.mean() or self.stepper.params())
        if not all(np.isfinite(array).all() for _, array in named_arrays(weights)):
            raise diverged(self.progress.step)
        calibration, _ = calibrate(self.config, weights.embedding, self._calibration_sample)
        parts = self.config, self.vocabulary, weights, calibration, self.extras
        return model_of(*parts, self.progress.step, self.before_elastic)

    def checkpoint(self, model: Model) -> tuple[dict[str, Any], dict[str, Any]]:
        """The arrays and the record from which `restore` carries on. `model` is `self.model()`."""
        arrays, record = model_contents(model, self.extras)
        arrays |= {"optimiser": self.stepper.moments(), "heads": self.plan.heads}
        if self.plan.table is not None:
            arrays["allocation_table"] = self.plan.table
        if self.progress.averaged:  # Then "params" holds the average.
            arrays["unaveraged"] = self.stepper.params()
        return arrays, record | {"standing": asdict(self.progress)}

    def adopt_optimiser(self, arrays: dict[str, Any], mean: Params | None = None) -> None:
        """Take the weights and the optimiser's state, but not the progress, from a checkpoint."""
        params = arrays.get("unaveraged", arrays["params"])
        self.stepper = Stepper(self.config.train, self.network, params, arrays["optimiser"], mean)

    def restore(self, arrays: dict[str, Any], record: dict[str, Any]) -> None:
        """Resume from what `checkpoint` gave, on any number of devices."""
        self.adopt_optimiser(arrays, mean=arrays["params"] if "unaveraged" in arrays else None)
        self.plan.heads, self.plan.table = arrays["heads"], arrays.get("allocation_table")
        self.extras = read_extras(arrays, record, self.extras.langs)
        self.progress = TrainProgress(**record["standing"])


def diverged(step: int) -> DhaaError:
    """The error for a loss or weights that are no longer finite."""
    return DhaaError(
        f"training diverged at step {step}: the loss or the weights are not finite. Earlier "
        "checkpoints are whole; try a lower train.learning_rate in a new folder"
    )

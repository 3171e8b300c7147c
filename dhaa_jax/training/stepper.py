"""The weights and the optimiser's state on the devices, and the compiled step that updates them."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax import Array
from jax.experimental import multihost_utils

from dhaa_jax.model.network.fused import can_fuse
from dhaa_jax.model.network.params import Params, to_params, to_weights
from dhaa_jax.model.network.transformer import Transformer
from dhaa_jax.model.settings.model_settings import spec_of
from dhaa_jax.model.settings.schema import Config, TrainConfig
from dhaa_jax.text.vocabulary import Vocabulary
from dhaa_jax.training.compiled import parallel
from dhaa_jax.training.compiled.optimiser import optimiser, state_keys
from dhaa_jax.training.compiled.stacking import Stacks, stack, unstack
from dhaa_jax.training.compiled.step import TrainState
from dhaa_jax.training.plan import StepInput


class StepOutput(NamedTuple):
    """A step's totals, its gradient's norm, and how many devices asked to stop and to save."""

    totals: Any
    gradient_norm: Array
    flags: Array


def network_of(config: Config, vocabulary: Vocabulary | int) -> Transformer:
    """The network that a config trains, for a vocabulary or for one of that size."""
    mixed_precision = (config.train.products, config.model.dtype) == ("bfloat16", "float32")
    return Transformer(spec_of(config, vocabulary), config.model.dropout, mixed_precision)


def lower_step(
    config: TrainConfig, network: Transformer, work: StepInput, devices: tuple[Any, ...]
) -> Any:
    """Lower the step for one host's devices, which need not exist, without making any state."""
    state = parallel.state_shapes(network.spec, config, len(devices))
    batch = jax.tree.map(lambda x: x.reshape(len(devices), -1, *x.shape[1:]), work.batch)
    candidates = [work.candidates] if work.candidates else []
    arguments = state, np.float32(0), batch, np.zeros((len(devices), 2), "f"), *candidates
    settings = config.for_step(work.two_passes)
    program: Any = parallel.parallel_train_step(network, settings, work.tier, devices)
    return program.lower(*jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), arguments))


class Stepper:
    """Holds the training state on the devices, and hides how it is laid out there.

    It takes and returns trees on the host, as a checkpoint stores them. `moments` are the fields of
    the optimiser's state, of which any may be left out, and `mean` is the average of the weights.
    """

    def __init__(
        self,
        config: TrainConfig,
        network: Transformer,
        params: Params,
        moments: dict[str, Any] | None = None,
        mean: Params | None = None,
    ) -> None:
        self._config, self._network = config, network
        verdicts = multihost_utils.process_allgather(can_fuse(network.spec, config.row_length))
        self._can_fuse = bool(np.all(verdicts))  # All hosts must run the same program.
        stacks = self._stacked(params)
        shapes = jax.eval_shape(optimiser(config).init, stacks)
        opt_state = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
        known = {
            key: np.asarray(value) if key == "count" else self._stacked(value)
            for key, value in (moments or {}).items()
            if key in state_keys(config)
        }
        self._state = parallel.share_out(TrainState(stacks, optax.tree.set(opt_state, **known)))
        self._mean = parallel.share_out(self._stacked(mean)) if mean else None
        self._compiled: set[tuple[Any, ...]] = set()
        self.size = sum(array.size for array in jax.tree.leaves(params))

    def _stacked(self, params: Params) -> Stacks:
        spec = self._network.spec
        return stack(spec, to_weights(spec, params), jax.local_device_count())

    def _on_host(self, stacks: Stacks) -> Params:
        spec = self._network.spec
        params = to_params(spec, unstack(spec, parallel.collect(stacks)))
        return dict(jax.tree.map(np.ascontiguousarray, params))

    def params(self) -> Params:
        """A copy of the weights."""
        return self._on_host(self._state.params)

    def embedding(self) -> np.ndarray:
        """A copy of the embedding table."""
        return parallel.collect(self._state.params["embedding"])[: self._network.spec.vocab_size]

    def moments(self) -> dict[str, Any]:
        """A copy of the optimiser's state."""
        state = {
            key: optax.tree.get(self._state.opt_state, key) for key in state_keys(self._config)
        }
        count = parallel.collect(state.pop("count"))
        return {"count": count} | {key: self._on_host(stacks) for key, stacks in state.items()}

    def mean(self) -> Params | None:
        """A copy of the average of the weights, if `average` has been called."""
        return self._on_host(self._mean) if self._mean else None

    def average(self, count: int) -> None:
        """Add the current weights to the average, which then is of `count` steps."""
        params = self._state.params
        self._mean = _running_mean(self._mean or params, params, np.float32(count))

    def _program(self, work: StepInput) -> Any:
        settings = self._config.for_step(work.two_passes)
        fused = self._can_fuse and work.batch.labels.shape[1] == self._config.row_length
        return parallel.parallel_train_step(
            replace(self._network, fused=fused), settings, work.tier
        )

    def _arguments(self, work: StepInput, rate: float, flags: tuple[bool, bool]) -> tuple[Any, ...]:
        batch = parallel.shard(work.batch, jax.process_count(), jax.process_index())
        for_each_device = np.full((jax.local_device_count(), 2), flags, np.float32)
        candidates = [work.candidates] if work.candidates else []
        return self._state, np.float32(rate), batch, for_each_device, *candidates

    @property
    def compilations(self) -> int:
        """The number of programs that `compile` has made."""
        return len(self._compiled)

    def is_compiled(self, work: StepInput) -> bool:
        """Whether `compile` has made the program that `work` needs."""
        return work.signature in self._compiled

    def compile(self, work: StepInput) -> Any:
        """Compile the program for `work`. Unlike `step`, this can be abandoned half way."""
        arguments = self._arguments(work, 0.0, (False, False))
        compiled = self._program(work).lower(*arguments).compile()
        self._compiled.add(work.signature)
        return compiled

    def step(self, work: StepInput, rate: float, flags: tuple[bool, bool]) -> StepOutput:
        """Start a step at this learning rate, and return without waiting for it."""
        self._state, *outputs = self._program(work)(*self._arguments(work, rate, flags))
        return StepOutput(*outputs)


@jax.jit
def _running_mean(mean: Stacks, params: Stacks, count: Array) -> Stacks:
    return dict(jax.tree.map(lambda old, new: old + (new - old) / count, mean, params))

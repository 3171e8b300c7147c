"""What a call can tell of how its arrays are sharded, under each of JAX's kinds of mesh."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
from jax import Array, lax
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

T = TypeVar("T")


def varying_axes(tree: Any) -> frozenset[Any]:
    """Return the axes of an enclosing `shard_map` along which any of the arrays differs."""
    leaves = jax.tree.leaves(tree)
    return frozenset().union(*(jax.typeof(x).manual_axis_type.varying for x in leaves))


def make_varying(tree: T, axes: frozenset[Any]) -> T:
    """Mark each array as differing along `axes`, as the carry of a loop in `shard_map` must be."""

    def cast(x: Array) -> Array:
        missing = tuple(sorted(axes - varying_axes(x), key=str))
        return lax.pcast(x, missing, to="varying") if missing else x

    return jax.tree.map(cast, tree)


def _axes(entries: Any) -> tuple[Any, ...]:
    """Return the mesh axes that some entries of a `PartitionSpec` name."""
    return tuple(jax.tree.leaves(tuple(entries)))


def spec_of(x: Any) -> tuple[Any, ...]:
    """Return the explicit mesh axes over which each axis of an array is sharded."""
    aval = jax.typeof(x)
    return (*aval.sharding.spec, *(None,) * aval.ndim)[: aval.ndim]


class Placement(NamedTuple):
    """Where a call runs.

    Attributes:
        mesh: the mesh of its arrays, which may be empty.
        batch_axes: the explicit or automatic axes over which the batch is known to be split.
        whole_examples: whether each device is known to hold whole examples. Only then can it sort
            them and skip heads without a collective.
    """

    mesh: AbstractMesh
    batch_axes: tuple[Any, ...]
    whole_examples: bool

    @property
    def batch_shards(self) -> int:
        """The number of parts into which the batch is split."""
        return math.prod(self.mesh.shape[axis] for axis in self.batch_axes)

    def is_mapped(self, axis_name: Any) -> bool:
        """Tell whether `axis_name` is one of `vmap`, `pmap` or `shard_map`, and not of `jit`."""
        partitioned = {*self.mesh.explicit_axes, *self.mesh.auto_axes}
        return axis_name is not None and not partitioned & set(_axes([axis_name]))

    def run(self, function: Callable[..., T], arguments: tuple[Any, ...], specs: Any) -> T:
        """Call `function` with any explicit axes left to the compiler; shard results by `specs`.

        No operation within it then has to name its sharding, the user's `attention_fn` included.
        """
        if not self.mesh.explicit_axes:
            return function(*arguments)
        shardings = jax.tree.map(lambda spec: NamedSharding(self.mesh, spec), specs)
        options = {"axes": self.mesh.explicit_axes, "out_sharding": shardings}
        return jax.jit(jax.sharding.auto_axes(function, **options))(*arguments)

    def on_each_device(self, function: Callable[..., Array], params: Any, inputs: Any) -> Array:
        """Call `function` with all the parameters and each device's own rows of the inputs."""
        if not self.batch_axes:
            return function(params, inputs)
        context, rows = jax.sharding.get_abstract_mesh(), len(inputs.queries)
        mesh = self.mesh if context.empty else context
        by_row, whole = PartitionSpec(self.batch_axes), PartitionSpec()
        return jax.shard_map(
            function,
            mesh=mesh,
            axis_names={*mesh.auto_axes, *mesh.explicit_axes},
            in_specs=(whole, jax.tree.map(lambda x: by_row if len(x) == rows else whole, inputs)),
            out_specs=by_row,
            check_vma=False,
        )(params, inputs)


def placement_of(inputs: tuple[Array, ...], params: Any, axis_name: Any) -> Placement:
    """Read the placement from the arrays' types.

    Under an automatic mesh, `axis_name` tells it. A mesh of one axis is taken to split the batch.
    """
    arrays = [*inputs, *jax.tree.leaves(params)]
    meshes = [jax.sharding.get_abstract_mesh(), *(jax.typeof(x).sharding.mesh for x in arrays)]
    mesh = next((mesh for mesh in meshes if not mesh.empty), meshes[0])
    if mesh.empty:
        return Placement(mesh, (), True)
    spec = spec_of(inputs[0])
    split = [axis for axis in mesh.axis_names if mesh.shape[axis] > 1]
    named = split if axis_name is None and len(split) == 1 else _axes([axis_name])
    batch_axes = _axes(spec[:-2][:1]) + tuple(axis for axis in named if axis in mesh.auto_axes)
    # An example is not whole if any axis may split anything but the first batch axis.
    in_use = {axis for x in arrays for axis in _axes(spec_of(x))} | set(mesh.auto_axes)
    others = (in_use - set(batch_axes)) | set(_axes(spec[1:]))
    return Placement(mesh, batch_axes, not others & set(split))

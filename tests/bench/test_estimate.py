"""The cost that is read from a compiled program, against sums done by hand and against XLA's."""

import jax
import jax.numpy as jnp
import pytest

from dhaa_jax.experiments.bench.estimate import kernel_seconds
from dhaa_jax.experiments.bench.hlo import Kernel, Program

PROGRAM = """HloModule example

%row (table: f32[100,8], at: s32[]) -> f32[1,8] {
  %table = f32[100,8]{1,0} parameter(0)
  %at = s32[] parameter(1)
  %view = f32[100,8]{1,0} bitcast(%table)
  ROOT %row.1 = f32[1,8]{1,0} dynamic-slice(%view, %at, %at), dynamic_slice_sizes={1,8}
}

%store (buffer: f32[100,8], new: f32[1,8], i: s32[]) -> f32[100,8] {
  %buffer = f32[100,8]{1,0} parameter(0)
  %new = f32[1,8]{1,0} parameter(1)
  %i = s32[] parameter(2)
  ROOT %put = f32[100,8]{1,0} dynamic-update-slice(%buffer, %new, %i, %i)
}

%once (x: f32[4]) -> f32[4] {
  %x = f32[4]{0} parameter(0)
  ROOT %y = f32[4]{0} add(%x, %x)
}

%twice (x.1: f32[4]) -> f32[4] {
  %x.1 = f32[4]{0} parameter(0)
  %y.1 = f32[4]{0} negate(%x.1)
  ROOT %z.1 = f32[4]{0} negate(%y.1)
}

ENTRY %main (a: bf16[16,32], b: bf16[32,8], t: f32[100,8], n: s32[], v: f32[4]) -> f32[4] {
  %a = bf16[16,32]{1,0} parameter(0)
  %b = bf16[32,8]{1,0} parameter(1)
  %t = f32[100,8]{1,0} parameter(2)
  %n = s32[] parameter(3)
  %v = f32[4]{0} parameter(4)
  %gemm = (bf16[16,8]{1,0}, s8[4194304]{0}) custom-call(%a, %b), GEMM
  %read = f32[1,8]{1,0} fusion(%t, %n), kind=kLoop, calls=%row, metadata={op_name="f(x)"}
  %write = f32[100,8]{1,0} fusion(%t, %read, %n), kind=kLoop, calls=%store
  %sum = f32[4]{0} all-reduce(%v), to_apply=%once
  %loop = f32[4]{0} while(%v), condition=%twice, body=%once, TRIPS
  ROOT %if = f32[4]{0} conditional(%n, %v, %v), branch_computations={%twice, %once}
}
"""
PROGRAM = PROGRAM.replace("GEMM", 'backend_config={"lhs_contracting_dimensions":["1"]}')
PROGRAM = PROGRAM.replace("TRIPS", 'backend_config={"known_trip_count":{"n":"3"}}')


def test_each_kind_of_operation_is_charged_what_it_moves_and_multiplies():
    gemm = Kernel(2 * 16 * 32 * 8, "bf16", 2 * (16 * 32 + 32 * 8 + 16 * 8))
    row_read, row_written, add = Kernel(0, "", 32 + 4 + 32), Kernel(0, "", 36), Kernel(0, "", 32)
    assert list(Program(PROGRAM, kernel_seconds).kernels()) == [
        *(gemm, row_read, row_written),
        *[add] * 3,
        add,
    ]


def test_a_kernel_takes_the_longest_of_its_arithmetic_its_traffic_and_a_launch():
    kernels = (75e10, "bf16", 1e9), (75e10, "f32", 1e9), (75e10, "bf16", 9e9), (1, "bf16", 1)
    seconds = [kernel_seconds(Kernel(*kernel)) for kernel in kernels]
    assert seconds == pytest.approx([1e-3, 2e-3, 3e-3, 2e-6])


def test_the_flops_of_a_real_program_are_those_that_xla_counts():
    def products(x, y):
        return jnp.einsum("bij,bjk->bik", x, y), jnp.einsum("bij,bik->jk", x, x)

    compiled = jax.jit(products).lower(jnp.ones((3, 5, 7)), jnp.ones((3, 7, 11))).compile()
    flops = sum(kernel.flops for kernel in Program(compiled.as_text(), kernel_seconds).kernels())
    assert flops == compiled.cost_analysis()["flops"] == 2 * 3 * 5 * 7 * (11 + 7)

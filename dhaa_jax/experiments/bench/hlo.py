"""Reading a program that XLA has compiled for a GPU as the kernels that it launches."""

import math
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

# s8 is left out, since these programs have it only as cuBLAS's scratch space.
_SHAPE = re.compile(r"\b(pred|[su](?:16|32|64)|b?f(?:16|32|64))\[([\d,]*)\]")
_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_OPERATION = re.compile(r"^ +(?:ROOT )?%(\S+) = (.+?) ([a-z][\w-]*)\(([^)]*)\)(.*)", re.MULTILINE)
_NAME = re.compile(r"%([\w.-]+)")
_CONTRACTED = re.compile(r"lhs_contracting_dim\w*\W+([\d\", ]*)")
_TRIPS = re.compile(r"known_trip_count\D+(\d+)")
_COLLECTIVE = re.compile(r"all-|reduce-scatter|collective-|async-")
# These operations only name or rearrange buffers, and launch nothing.
_BOOKKEEPING = re.compile(
    r"parameter|constant|bitcast|(get-)?tuple(-element)?|(partition|replica)-id|after-all"
    r"|opt-barrier|.*-done"
)


class Kernel(NamedTuple):
    """One launch: its matmul FLOPs, their operands' type, and the bytes read and written."""

    flops: float
    dtype: str
    traffic: float


class _Operation(NamedTuple):
    result: str
    opcode: str
    operands: list[str]
    attributes: str

    @property
    def shapes(self) -> list[tuple[str, list[int]]]:
        found = _SHAPE.findall(self.result)
        return [(dtype, [int(n) for n in sizes.split(",") if n]) for dtype, sizes in found]

    @property
    def size(self) -> int:
        """The bytes of the result."""
        bits = (int(re.sub(r"\D", "", dtype) or 8) * math.prod(dims) for dtype, dims in self.shapes)
        return sum(bits) // 8

    def called(self, attribute: str) -> str:
        return _NAME.findall(self.attributes.partition(f"{attribute}=")[2])[0]


class _Computation:
    """The operations of one function of the program, by name."""

    def __init__(self, text: str) -> None:
        self.operations = {
            name: _Operation(result, opcode, _NAME.findall(operands), attributes)
            for name, result, opcode, operands, attributes in _OPERATION.findall(text)
        }

    def matmul(self, operation: _Operation) -> tuple[int, str]:
        """The FLOPs and the operands' type of a dot or a call of cuBLAS; otherwise no FLOPs."""
        if not (contracted := _CONTRACTED.search(operation.attributes)):
            return 0, ""
        dtype, left = self.operations[operation.operands[0]].shapes[0]
        depth = math.prod(left[int(axis)] for axis in re.findall(r"\d+", contracted[1]))
        return 2 * depth * math.prod(operation.shapes[0][1]), dtype

    def _source(self, name: str) -> str:
        """The operation whose buffer `name` is a view of."""
        operation = self.operations[name]
        return self._source(operation.operands[0]) if operation.opcode == "bitcast" else name

    @cached_property
    def input_traffic(self) -> tuple[int, int]:
        """As a fusion: the bytes that it reads, and those of inputs that it updates in place.

        An input that is only sliced or gathered from is read no further than that.
        """
        uses: dict[str, list[tuple[_Operation, int]]] = {}
        for user in self.operations.values():
            if user.opcode != "bitcast":
                for place, operand in enumerate(user.operands):
                    uses.setdefault(self._source(operand), []).append((user, place))
        read = in_place = 0
        for name, users in uses.items():
            if (source := self.operations[name]).opcode != "parameter":
                continue
            opcodes = {"other" if place else user.opcode for user, place in users}
            if opcodes <= {"dynamic-update-slice", "scatter"}:
                in_place += source.size
            elif opcodes <= {"slice", "dynamic-slice", "gather"}:
                read += min(source.size, sum(user.size for user, _ in users))
            else:
                read += source.size
        return read, in_place


class Program:
    """A compiled program. `seconds` gives a kernel's cost, which picks a conditional's branch."""

    def __init__(self, text: str, seconds: Callable[[Kernel], float]) -> None:
        self._seconds = seconds
        self._computations = {
            "" if is_entry else name: _Computation(body)
            for is_entry, name, body in _COMPUTATION.findall(text)
        }

    def _fusion(self, operation: _Operation) -> Kernel:
        fused = self._computations[operation.called("calls")]
        matmuls = [fused.matmul(inner) for inner in fused.operations.values()]
        read, in_place = fused.input_traffic
        flops = sum(count for count, _ in matmuls)
        return Kernel(flops, max(matmuls)[1], read + max(0, operation.size - in_place))

    def kernels(self, name: str = "") -> Iterator[Kernel]:
        """Yield a kernel each time that one device launches it, leaving out the collectives.

        A conditional counts as its cheapest branch, and a loop of unknown length as one pass.
        """
        computation = self._computations[name]
        for operation in computation.operations.values():
            if _BOOKKEEPING.fullmatch(operation.opcode) or _COLLECTIVE.match(operation.opcode):
                continue
            match operation.opcode:
                case "fusion":
                    yield self._fusion(operation)
                case "call":
                    yield from self.kernels(operation.called("to_apply"))
                case "while":
                    trips = _TRIPS.search(operation.attributes)
                    body = list(self.kernels(operation.called("body")))
                    yield from body * (int(trips[1]) if trips else 1)
                case "conditional":
                    names = _NAME.findall(operation.attributes.partition("metadata=")[0])
                    branches = [list(self.kernels(branch)) for branch in names]
                    yield from min(branches, key=lambda branch: sum(map(self._seconds, branch)))
                case _:
                    inputs = (computation.operations[n].size for n in set(operation.operands))
                    yield Kernel(*computation.matmul(operation), operation.size + sum(inputs))

"""Vectors in the processor's registers, for kernels that Numba can't vectorise well by itself.

A function under `unrolled` runs once, as its caller compiles. Its arithmetic on `Lanes` writes LLVM's portable vector
instructions, and its own loops are unrolled.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from nephrolens._utils.bits import Lowering

BYTE, SHORT, INT, FLOAT = ir.IntType(8), ir.IntType(16), ir.IntType(32), ir.FloatType()


@dataclass(frozen=True)
class Lanes:
    """A vector, or one integer. Integers wrap around, and a Python number stands for itself in every lane."""

    builder: Any
    value: Any

    def apply(self, instruction: str, *others: Any) -> Self:
        given = [one.value if isinstance(one, type(self)) else one for one in others]
        given = [self.value.type(one) if isinstance(one, int | float) else one for one in given]
        return type(self)(self.builder, getattr(self.builder, instruction)(self.value, *given))

    def __add__(self, other: Self | int) -> Self:
        return self.apply("add", other)

    def __sub__(self, other: Self | int) -> Self:
        return self.apply("sub", other)

    def __mul__(self, other: Self | int) -> Self:
        return self.apply("mul", other)

    def to(self, element: Any, instruction: str) -> Self:
        """Converted by an instruction such as `zext`, `trunc` or `sitofp`."""
        return self.apply(instruction, ir.VectorType(element, self.value.type.count))

    def picked(self, positions: Sequence[int]) -> Self:
        return self.apply("shuffle_vector", self, ir.VectorType(INT, len(positions))(list(positions)))

    def _limited(self, sign: str, limit: int) -> Self:
        pair = self.value, self.value.type(limit)
        return type(self)(self.builder, self.builder.select(self.builder.icmp_signed(sign, *pair), *pair))

    def at_least(self, low: int) -> Self:
        return self._limited(">", low)

    def at_most(self, high: int) -> Self:
        return self._limited("<", high)

    def paired_products(self, other: Self) -> Self:
        """The sum of the products in each two neighbouring lanes of 16 bits, which is one instruction on x86."""
        products, count = self.to(INT, "sext") * other.to(INT, "sext"), self.value.type.count
        return products.picked(range(0, count, 2)) + products.picked(range(1, count, 2))


@dataclass(frozen=True)
class Memory:
    """A place in a contiguous array, which moves by whole items. No bounds are checked."""

    builder: Any
    pointer: Any

    def __add__(self, items: Lanes | int) -> Self:
        at = ir.IntType(64)(items) if isinstance(items, int) else items.value
        return type(self)(self.builder, self.builder.gep(self.pointer, [at]))

    def load(self, element: Any, count: int) -> Lanes:
        pointer = self.builder.bitcast(self.pointer, ir.VectorType(element, count).as_pointer())
        return Lanes(self.builder, self.builder.load(pointer, align=1))

    def store(self, lanes: Lanes) -> None:
        self.builder.store(lanes.value, self.builder.bitcast(self.pointer, lanes.value.type.as_pointer()), align=1)


def summed(times: Lanes, terms: Callable[[Lanes], Sequence[Lanes]]) -> list[Lanes]:
    """The sum of each of `terms(n)` over a loop that stays one, and whose sums stay in registers."""
    builder = times.builder
    before = builder.block
    with cgutils.for_range(builder, times.value) as loop:
        each = terms(Lanes(builder, loop.index))
        sums = [cgutils.alloca_once(builder, term.value.type) for term in each]
        for total, term in zip(sums, each, strict=True):
            with builder.goto_block(before):
                builder.store(term.value.type(0), total)
            builder.store(builder.add(builder.load(total), term.value), total)
    return [Lanes(builder, builder.load(total)) for total in sums]


def _wrapped(context: Any, builder: Any, kind: Any, value: Any) -> Lanes | Memory:
    if isinstance(kind, types.Integer):
        return Lanes(builder, context.cast(builder, value, kind, types.intp))
    array, *index = cgutils.unpack_tuple(builder, value)
    array = context.make_array(kind[0])(context, builder, array)
    return Memory(builder, cgutils.get_item_pointer(context, builder, kind[0], array, index))


def unrolled(function: Callable[..., None]) -> Callable[[tuple[Any, ...]], None]:
    """For a kernel to call with one tuple. Integers in it become `Lanes`, and each `(array, *index)` a `Memory`."""

    @intrinsic
    def called(_: Any, kinds: Any) -> Lowering:
        def lower(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            given = zip(kinds, cgutils.unpack_tuple(builder, arguments[0]), strict=True)
            function(*(_wrapped(context, builder, *one) for one in given))
            return context.get_dummy_value()

        return types.none(kinds), lower

    return called

"""A convolution of bytes with a quarter of the multiplications, by Winograd's F(4 x 4, 3 x 3) and F(3 x 3, 4 x 4).

Each patch of 6 x 6 pixels is spread into 36 terms, which are multiplied by the weights' own and gathered into a square
of results (Lavin and Gray, 2016). All of it is in whole numbers, so the bytes are those that ONNX Runtime gives.
"""

from collections.abc import Callable
from concurrent.futures import Executor
from functools import cache, partial
from typing import Any

import numpy as np
import onnx
from numba.core.registry import cpu_target

from nephrolens._utils.jit import kernel
from nephrolens._utils.lanes import BYTE, FLOAT, INT, SHORT, Lanes, Memory, summed, unrolled

PATCH, TERMS = 6, 36
CHANNELS = 16  # at a time
MAX_DEPTH = 256  # deeper maps have too few pixels to gain
MAX_SUM = 2**25  # times the 2⁶ in 24², it still fits 32 bits
TOGETHER = 6  # patches whose sums fill twelve of the sixteen registers
BATCH = 2 * TOGETHER  # patches whose terms stay in the cache
WORTH_A_THREAD = 2**24  # pixels times channels in and out: about half a millisecond
# How weights are spread, times 24. A sixth row takes the last weight only times 6, to fit 16 bits.
WEIGHT_TERMS = np.array([[6, 0, 0, 0], [-4, -4, -4, -4], [-4, 4, -4, 4], [1, 2, 4, 8], [1, -2, 4, -8]], np.int16)
NINTH = pow(9, -1, 2**32)  # as integers wrap around, multiplying by it divides by 9
ROUNDER = 1.5 * 2**23  # a float of this size holds only whole numbers, in its low bits
ROUNDER_BITS = int(np.float32(ROUNDER).view(np.int32))


def _spread(a: Lanes, b: Lanes, c: Lanes, d: Lanes, e: Lanes, f: Lanes) -> list[Lanes]:
    even, odd, outer, inner = e - c * 4, d - b * 4, e - c, d - b
    return [(a - c) * 4 + outer, even + odd, even - odd, outer + inner * 2, outer - inner * 2, f - d - inner * 4]


def _both_ways(transform: Callable[..., list[Lanes]], read: Callable[[int, int], Lanes]) -> list[Lanes]:
    columns = [transform(*(read(row, col) for row in range(PATCH))) for col in range(PATCH)]
    return [one for row in zip(*columns, strict=True) for one in transform(*row)]


@unrolled
def _spread_patch(pixels: Memory, line: Lanes, depth: Lanes, terms: Memory, spacing: Lanes) -> None:
    def read(row: int, col: int) -> Lanes:
        return (pixels + line * row + depth * col).load(BYTE, CHANNELS).to(SHORT, "zext")

    for n, term in enumerate(_both_ways(_spread, read)):
        (terms + spacing * (n * BATCH)).store(term)


@unrolled
def _multiply(terms: Memory, spacing: Lanes, pairs: Lanes, weights: Memory, sums: Memory) -> None:
    def products(pair: Lanes) -> list[Lanes]:
        own = (weights + pair * (2 * CHANNELS)).load(SHORT, 2 * CHANNELS)
        each = [(terms + spacing * n + pair * 2).load(SHORT, 2) for n in range(TOGETHER)]
        return [one.picked([0, 1] * CHANNELS).paired_products(own) for one in each]

    for n, total in enumerate(summed(pairs, products)):
        (sums + n * CHANNELS).store(total)


def _gathering(side: int) -> Callable[[tuple[Any, ...]], None]:
    def gathered(a: Lanes, b: Lanes, c: Lanes, d: Lanes, e: Lanes, f: Lanes) -> list[Lanes]:
        results = [a + (b + c) + (d + e), b - c + (d - e) * 2, b + c + (d + e) * 4, b - c + (d - e) * 8]
        return [*results[: side - 1], results[side - 1] + f * 4]  # which makes up for the weights' sixth row

    @unrolled
    def gather(sums: Memory, bias: Memory, gain: Memory, zero: Memory, out: Memory, line: Lanes, depth: Lanes) -> None:
        def read(row: int, col: int) -> Lanes:
            return (sums + (row * PATCH + col) * BATCH * CHANNELS).load(INT, CHANNELS)

        shift, scale, level = bias.load(INT, CHANNELS), gain.load(FLOAT, CHANNELS), zero.load(INT, CHANNELS)
        for n, total in enumerate(_both_ways(gathered, read)):
            exact = (total * NINTH).apply("ashr", 6) + shift  # divided by 24²
            whole = exact.to(FLOAT, "sitofp").apply("fmul", scale).apply("fadd", ROUNDER).to(INT, "bitcast")
            byte = (whole.at_least(0) + level).at_least(0).at_most(255).to(BYTE, "trunc")
            (out + line * (n // side) + depth * (n % side)).store(byte)

    return gather


_gather_nine, _gather_sixteen = _gathering(3), _gathering(4)


@kernel
def _spread_weights(weights: np.ndarray, factors: np.ndarray, terms: np.ndarray) -> None:
    for block, term, tap in np.ndindex((len(weights), TERMS, weights.shape[1])):
        factor, own, total = factors[term, tap], weights[block, tap], terms[block, term]
        for n in range(len(own) if factor else 0):
            total[n] += factor * own[n]


@kernel
def _convolve(
    pixels: np.ndarray, weights: tuple[np.ndarray, ...], side: int, border: int, out: np.ndarray, corners: np.ndarray
) -> None:
    """The squares of `out` with some `side`, which have their top left at `corners`."""
    (rows, cols, depth), (factors, bias, gain, zero) = pixels.shape, weights
    terms = np.zeros((TERMS, BATCH, depth + -depth % CHANNELS), np.int16)
    sums = np.empty((TERMS, BATCH, CHANNELS), np.int32)
    edge = np.empty((PATCH + 1, PATCH, depth), np.uint8)  # with room for a read that passes the last channel
    for start in range(0, len(corners), BATCH):
        batch = corners[start : start + BATCH]
        for n in range(len(batch)):
            source, top, left = pixels, batch[n, 0] - border, batch[n, 1] - border
            if min(top, left) < 0 or top + PATCH > rows or left + PATCH >= cols:
                edge[:] = 0
                for row in range(max(top, 0), min(top + PATCH, rows)):
                    for col in range(max(left, 0), min(left + PATCH, cols)):
                        for k in range(depth):
                            edge[row - top, col - left, k] = pixels[row, col, k]
                source, top, left = edge, 0, 0
            for k in range(0, depth, CHANNELS):
                _spread_patch(((source, top, left, k), source.strides[0], depth, (terms, 0, n, k), terms.shape[2]))
        for k in range(0, len(bias), CHANNELS):
            for term in range(TERMS):
                for n in range(0, len(batch), TOGETHER):
                    own = factors, k // CHANNELS, term, 0
                    _multiply(((terms, term, n, 0), terms.shape[2], depth // 2, own, (sums, term, n, 0)))
            for n in range(len(batch)):
                target = out, batch[n, 0], batch[n, 1], k
                given = (sums, 0, n, 0), (bias, k), (gain, k), (zero, 0), target, out.strides[0], len(bias)
                if side == 3:
                    _gather_nine(given)
                else:
                    _gather_sixteen(given)


@cache
def suits_processor() -> bool:
    """Arm, and x86 with VNNI, have dot products of bytes, which ONNX Runtime uses and 16-bit terms can't."""
    features = set(cpu_target.target_context.codegen().magic_tuple()[2].split(","))
    return "+avx2" in features and not features & {"+avxvnni", "+avx512vnni"}


def border_of(node: onnx.NodeProto, weights: np.ndarray) -> int | None:
    """The padding of a convolution that is better done here than by ONNX Runtime."""
    how, (outputs, inputs, *size) = {one.name: list(one.ints) for one in node.attribute}, weights.shape
    strides, pads = set(how.get("strides", [1])), set(how.get("pads", [0]))
    is_plain = size in ([3, 3], [4, 4]) and strides == {1} and len(pads) == 1
    fits = outputs % CHANNELS == inputs % 2 == 0 and CHANNELS // 2 <= inputs <= MAX_DEPTH
    if not (suits_processor() and is_plain and fits):
        return None
    return pads.pop() if 255 * np.abs(weights).sum(axis=(1, 2, 3)).max() < MAX_SUM else None


class Convolution:
    """Each byte is `(weights * pixels + bias) * gain + zero`, rounded. Weights have 7 bits, and the border is zero."""

    def __init__(self, weights: np.ndarray, bias: np.ndarray, gain: np.ndarray, zero: int, border: int) -> None:
        blocks, taps = len(weights) // CHANNELS, weights.shape[2]
        paired = weights.reshape(blocks, CHANNELS, -1, 2, taps**2).transpose(0, 4, 2, 1, 3).reshape(blocks, taps**2, -1)
        one_way = np.vstack([WEIGHT_TERMS[:, :taps], 6 * np.eye(taps, dtype=np.int16)[-1]])
        terms = np.zeros((blocks, TERMS, paired.shape[2]), np.int16)
        _spread_weights(np.ascontiguousarray(paired), np.kron(one_way, one_way), terms)
        self._weights = terms, bias, gain, np.full(CHANNELS, zero - ROUNDER_BITS, np.int32)
        self._side, self._border = PATCH + 1 - taps, border

    def __call__(self, pixels: np.ndarray, pool: Executor, threads: int) -> np.ndarray:
        """Of a map of shape (1, rows, columns, channels), on up to so many `threads`: this one, and the `pool`'s."""
        side = self._side
        rows, cols = (size + 2 * self._border + side - PATCH for size in pixels.shape[1:3])
        out = np.empty((max(rows, side), max(cols, side), len(self._weights[1])), np.uint8)
        job = partial(_convolve, pixels[0], self._weights, side, self._border, out)
        parts = min(threads, out.size * pixels.shape[3] // WORTH_A_THREAD + 1)
        own, *others = np.array_split(_corners(out.shape[:2], side), parts)
        pending = pool.map(job, others)
        job(own)
        list(pending)
        return np.ascontiguousarray(out[None, :rows, :cols])


def _corners(shape: tuple[int, ...], side: int) -> np.ndarray:
    """Of squares that cover a map. The last ones overlap their neighbours."""
    tops, lefts = (np.minimum(np.arange(0, size, side), size - side) for size in shape)
    corners = np.empty((len(tops), len(lefts), 2), np.int64)
    corners[..., 0], corners[..., 1] = tops[:, None], lefts
    return corners.reshape(-1, 2)

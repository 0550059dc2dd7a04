"""A 3 x 3 convolution of bytes with a quarter of the multiplications, by Winograd's F(4 x 4, 3 x 3).

Each patch of 6 x 6 pixels is spread into 36 terms, which are multiplied by the weights' own and gathered into 4 x 4
results (Lavin and Gray, 2016). All of it is in whole numbers, so the bytes are those that ONNX Runtime gives.
"""

from collections.abc import Callable, Iterable
from functools import cache, partial

import numpy as np
import onnx
from numba.core.codegen import get_host_cpu_features

from nephrolens._utils.jit import kernel
from nephrolens._utils.lanes import BYTE, FLOAT, INT, SHORT, Lanes, Memory, summed, unrolled

SIDE, PATCH, TERMS = 4, 6, 36
CHANNELS = 16  # at a time
MAX_DEPTH = 256  # deeper maps have too few pixels to gain
MAX_SUM = 2**25  # times the 2⁶ in 24², it still fits 32 bits
TOGETHER = 6  # patches whose sums fill twelve of the sixteen registers
BATCH = 2 * TOGETHER  # patches whose terms stay in the cache
# How weights are spread, times 24. The last row is only times 6, to fit 16 bits, and `_gathered` makes up for it.
_ONE_WAY = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 6]], np.int16)
WEIGHT_TERMS = np.kron(_ONE_WAY, _ONE_WAY)
NINTH = pow(9, -1, 2**32)  # as integers wrap around, multiplying by it divides by 9
ROUNDER = 1.5 * 2**23  # a float of this size holds only whole numbers, in its low bits
ROUNDER_BITS = int(np.float32(ROUNDER).view(np.int32))


def _spread(a: Lanes, b: Lanes, c: Lanes, d: Lanes, e: Lanes, f: Lanes) -> list[Lanes]:
    even, odd, outer, inner = e - c * 4, d - b * 4, e - c, d - b
    return [(a - c) * 4 + outer, even + odd, even - odd, outer + inner * 2, outer - inner * 2, f - d - inner * 4]


def _gathered(a: Lanes, b: Lanes, c: Lanes, d: Lanes, e: Lanes, f: Lanes) -> list[Lanes]:
    return [a + (b + c) + (d + e), b - c + (d - e) * 2, b + c + (d + e) * 4, b - c + (d - e) * 8 + f * 4]


def _both_ways(transform: Callable[..., list[Lanes]], read: Callable[[int, int], Lanes]) -> list[Lanes]:
    columns = [transform(*(read(row, col) for row in range(PATCH))) for col in range(PATCH)]
    return [one for row in zip(*columns, strict=True) for one in transform(*row)]


@unrolled
def _spread_patch(pixels: Memory, line: Lanes, depth: Lanes, terms: Memory) -> None:
    def read(row: int, col: int) -> Lanes:
        return (pixels + line * row + depth * col).load(BYTE, CHANNELS).to(SHORT, "zext")

    for n, term in enumerate(_both_ways(_spread, read)):
        (terms + depth * (n * BATCH)).store(term)


@unrolled
def _multiply(terms: Memory, depth: Lanes, weights: Memory, sums: Memory) -> None:
    def products(pair: Lanes) -> list[Lanes]:
        own = (weights + pair * (2 * CHANNELS)).load(SHORT, 2 * CHANNELS)
        each = [(terms + depth * n + pair * 2).load(SHORT, 2) for n in range(TOGETHER)]
        return [one.picked([0, 1] * CHANNELS).paired_products(own) for one in each]

    for n, total in enumerate(summed(depth.apply("lshr", 1), products)):
        (sums + n * CHANNELS).store(total)


@unrolled
def _gather_patch(
    sums: Memory, bias: Memory, gain: Memory, zero: Memory, out: Memory, line: Lanes, depth: Lanes
) -> None:
    def read(row: int, col: int) -> Lanes:
        return (sums + (row * PATCH + col) * BATCH * CHANNELS).load(INT, CHANNELS)

    shift, scale, level = bias.load(INT, CHANNELS), gain.load(FLOAT, CHANNELS), zero.load(INT, CHANNELS)
    for n, total in enumerate(_both_ways(_gathered, read)):
        exact = (total * NINTH).apply("ashr", 6) + shift  # divided by 24²
        whole = exact.to(FLOAT, "sitofp").apply("fmul", scale).apply("fadd", ROUNDER).to(INT, "bitcast") + level
        (out + line * (n // SIDE) + depth * (n % SIDE)).store(whole.clipped(0, 255).to(BYTE, "trunc"))


@kernel
def _spread_weights(weights: np.ndarray, terms: np.ndarray) -> None:
    for block, term, tap in np.ndindex((len(weights), TERMS, weights.shape[1])):
        factor, own, total = WEIGHT_TERMS[term, tap], weights[block, tap], terms[block, term]
        for n in range(len(own) if factor else 0):
            total[n] += factor * own[n]


@kernel
def _convolve(
    pixels: np.ndarray,
    weights: np.ndarray,
    bias: np.ndarray,
    gain: np.ndarray,
    zero: np.ndarray,
    out: np.ndarray,
    first: int,
    last: int,
) -> None:
    """The patches from `first` to `last`, in reading order."""
    (rows, cols, depth), across, width = pixels.shape, out.shape[1] // SIDE, out.shape[2]
    terms, sums = np.zeros((TERMS, BATCH, depth), np.int16), np.empty((TERMS, BATCH, CHANNELS), np.int32)
    edge = np.empty((PATCH, PATCH, depth), np.uint8)
    for start in range(first, last, BATCH):
        count = min(BATCH, last - start)
        for n in range(count):
            source, top, left = pixels, (start + n) // across * SIDE - 1, (start + n) % across * SIDE - 1
            if min(top, left) < 0 or top + PATCH > rows or left + PATCH > cols:
                edge[:] = 0
                for row in range(max(top, 0), min(top + PATCH, rows)):
                    for col in range(max(left, 0), min(left + PATCH, cols)):
                        for k in range(depth):
                            edge[row - top, col - left, k] = pixels[row, col, k]
                source, top, left = edge, 0, 0
            for k in range(0, depth, CHANNELS):
                _spread_patch(((source, top, left, k), source.strides[0], depth, (terms, 0, n, k)))
        for k in range(0, width, CHANNELS):
            for term in range(TERMS):
                for n in range(0, count, TOGETHER):
                    _multiply(((terms, term, n, 0), depth, (weights, k // CHANNELS, term, 0), (sums, term, n, 0)))
            for n in range(count):
                target = out, (start + n) // across * SIDE, (start + n) % across * SIDE, k
                _gather_patch(((sums, 0, n, 0), (bias, k), (gain, k), (zero, 0), target, out.strides[0], width))


@cache
def suits_processor() -> bool:
    """Arm, and x86 with VNNI, have dot products of bytes, which ONNX Runtime uses and 16-bit terms can't."""
    features = set(get_host_cpu_features().split(","))
    return "+avx2" in features and not features & {"+avxvnni", "+avx512vnni"}


def is_quicker(node: onnx.NodeProto, weights: np.ndarray) -> bool:
    """Whether a convolution is better done here than by ONNX Runtime."""
    how, shape = {one.name: list(one.ints) for one in node.attribute}, weights.shape
    is_plain = shape[2:] == (3, 3) and how.get("pads") == [1] * 4 and how.get("strides", [1, 1]) == [1, 1]
    fits = set(shape[:2]) <= set(range(CHANNELS, MAX_DEPTH + 1, CHANNELS))
    return suits_processor() and is_plain and fits and 255 * np.abs(weights).sum(axis=(1, 2, 3)).max() < MAX_SUM


class Convolution:
    """Each byte is `(weights * pixels + bias) * gain + zero`, rounded. Weights have 7 bits, and the border is zero."""

    def __init__(self, weights: np.ndarray, bias: np.ndarray, gain: np.ndarray, zero: int) -> None:
        blocks = len(weights) // CHANNELS
        paired = weights.reshape(blocks, CHANNELS, -1, 2, 9).transpose(0, 4, 2, 1, 3).reshape(blocks, 9, -1)
        self._terms = np.zeros((blocks, TERMS, paired.shape[2]), np.int16)
        _spread_weights(np.ascontiguousarray(paired), self._terms)
        self._bias, self._gain, self._zero = bias, gain, np.full(CHANNELS, zero - ROUNDER_BITS, np.int32)

    def __call__(self, pixels: np.ndarray, parts: int = 1, each: Callable[..., Iterable[None]] = map) -> np.ndarray:
        """Of a map of shape (1, rows, columns, channels), in so many `parts`, which `each` may give to threads."""
        rows, cols = (-(-side // SIDE) for side in pixels.shape[1:3])
        out = np.empty((rows * SIDE, cols * SIDE, len(self._bias)), np.uint8)
        cuts = [rows * cols * n // parts for n in range(parts + 1)]
        job = partial(_convolve, pixels[0], self._terms, self._bias, self._gain, self._zero, out)
        list(each(job, cuts[:-1], cuts[1:]))
        return np.ascontiguousarray(out[None, : pixels.shape[1], : pixels.shape[2]])

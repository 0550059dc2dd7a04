"""Images whose pixels are made only when someone asks for them."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from nephrolens.core.tiling import Box, grid, spread_squares

RESAMPLED_TILE = 512
OVERVIEW_SIZE = 2048
PATCH = 128
PATCHES = 64


class Raster(Protocol):
    """What NumPy arrays, Dask arrays and `LazyImage` have in common."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype: ...
    def __getitem__(self, key: Any) -> Any: ...


def read(raster: Raster, box: Box) -> np.ndarray:
    """The pixels of `box`, which must lie inside the raster."""
    return np.asarray(raster[box.slices])


def patches(raster: Raster, centres: np.ndarray | None = None, count: int = PATCHES) -> list[np.ndarray]:
    """Repeatable patches from all over an image, or around some (row, column) `centres`. A small one is taken whole."""
    whole = Box.of(raster.shape)
    if whole.area <= count * PATCH**2:
        return [read(raster, whole)]
    if centres is None:
        return [read(raster, box) for box in spread_squares(whole.shape, math.isqrt(count), PATCH)]
    chosen = centres[:: math.ceil(len(centres) / count)]
    return [read(raster, Box.around((row, col), PATCH).clipped(whole)) for row, col in chosen]


def pixels_of(patches: Sequence[np.ndarray]) -> np.ndarray:
    """A list of every other pixel of every other row."""
    return np.concatenate([patch[::2, ::2].reshape(-1, *patch.shape[2:]) for patch in patches])


class LazyImage:
    """A read-only array that calls `read_box` for the part that is indexed. napari and Dask accept it."""

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike, read_box: Callable[[Box], np.ndarray]) -> None:
        self.shape, self.dtype, self._read_box = tuple(map(int, shape)), np.dtype(dtype), read_box
        self.ndim, self.size = len(shape), math.prod(self.shape)

    def __getitem__(self, key: Any) -> np.ndarray:
        key = (*(key if isinstance(key, tuple) else (key,)), slice(None), slice(None))
        spans, picks = [], []
        for index, size in zip(key[:2], self.shape, strict=False):
            chosen = range(size)[index]
            if isinstance(chosen, int):
                spans.append((chosen, chosen + 1))
                picks.append(0)
            else:
                low, high = sorted((chosen[0], chosen[-1])) if chosen else (0, -1)
                spans.append((low, high + 1))
                picks.append(slice(None, None, chosen.step))  # type: ignore[arg-type]
        box = Box(spans[0][0], spans[1][0], spans[0][1], spans[1][1])
        pixels = self._read_box(box) if box.area else np.empty(box.shape + self.shape[2:], self.dtype)
        return pixels[(*picks, *key[2 : self.ndim])]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:, :], dtype)


def channel(raster: Raster, index: int) -> LazyImage:
    return LazyImage(raster.shape[:2], raster.dtype, lambda box: read(raster, box)[..., index])


def tiled(
    shape: tuple[int, ...],
    dtype: DTypeLike,
    tile_shape: tuple[int, int],
    make_tile: Callable[[Box], np.ndarray],
    cache_bytes: int = 2**25,
) -> LazyImage:
    """An image assembled from the tiles of a fixed grid, of which the latest few are remembered."""
    tile_bytes = math.prod((*tile_shape, *shape[2:])) * np.dtype(dtype).itemsize
    cached_tile = lru_cache(max(cache_bytes // tile_bytes, 1))(make_tile)

    def read_box(box: Box) -> np.ndarray:
        pixels = np.empty(box.shape + shape[2:], dtype)
        for tile in grid(shape, tile_shape, box):
            part = tile.clipped(box)
            pixels[part.within(box)] = cached_tile(tile)[part.within(tile)]
        return pixels

    return LazyImage(shape, dtype, read_box)


def resampled(raster: Raster, shape: tuple[int, int], step: tuple[float, float]) -> LazyImage:
    """`raster` with `step` of its pixels to each new one, for showing: the latest tiles are remembered."""
    from nephrolens.core import resampling

    image = resampling.resampled(raster, shape, step)
    return tiled(image.shape, image.dtype, (RESAMPLED_TILE, RESAMPLED_TILE), partial(read, image))


def binned(raster: Raster, size: int) -> Raster:
    """The means of squares of `size` pixels. What is left over at the lower and right edges is dropped."""
    if size == 1:
        return raster
    import cv2

    def read_box(box: Box) -> np.ndarray:
        pixels = np.empty(box.shape + raster.shape[2:], raster.dtype)
        for tile in grid(box.shape, max(2048 // size, 1)):
            source = read(raster, tile.moved(box.top, box.left).scaled((size, size)))
            pixels[tile.slices] = cv2.resize(source, tile.shape[::-1], interpolation=cv2.INTER_AREA)
        return pixels

    return LazyImage((raster.shape[0] // size, raster.shape[1] // size, *raster.shape[2:]), raster.dtype, read_box)


def pyramid_steps(shape: tuple[int, ...]) -> list[int]:
    """The steps 1, 2, 4 and so on, until the whole image fits on a screen, and one more for thumbnails."""
    steps = [1]
    while max(shape[:2]) / steps[-1] > OVERVIEW_SIZE:
        steps.append(2 * steps[-1])
    return steps + [2 * steps[-1]] * (len(steps) > 1)

"""Zeiss CZI, through czifile."""

import math
import weakref
from functools import cache
from pathlib import Path
from typing import Any

import czifile
import numpy as np

from nephrolens.core import lazy
from nephrolens.core.errors import reading
from nephrolens.core.lazy import LazyImage, Raster
from nephrolens.core.slide import Canvas
from nephrolens.core.tiling import Box
from nephrolens.io import pixel_size
from nephrolens.io.stacks import Contents, Stack, only

TILE = 1024
CACHE_BYTES = 2**28  # a camera's fields are several tiles large, and slow to decode


class Czi:
    """An open CZI file, whose scenes can be read by region from many threads."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path, "CZI"):
            self.file: Any = czifile.CziFile(path)
            weakref.finalize(self, self.file.close)
            self.file.set_lock(True)

    def contents(self) -> Contents:
        """With no scene named, all of them are read, where they lie on the glass."""
        with reading(self.path, "CZI"):
            whole = self.file.scenes()
            field = max(math.prod(entry.stored_shape) for entry in whole.directory_entries)
            self.file.maxcache = max(CACHE_BYTES // (field * whole.dtype.itemsize), 1)
            if len(self.file.scenes) == 1:
                return only(self._stack(whole))
            return Contents([self._stack(scene) for scene in self.file.scenes.values()], self._stack(whole))

    def _stack(self, image: Any) -> Stack:
        planes = {axis: size for axis, size in image.sizes.items() if axis not in "YXS"}
        starts = dict(zip(image.dims, image.start, strict=True))
        left, top, width, height = image.bbox
        about = self.file.xml_element if self.file.metadata() else None
        bits = None if about is None else int(about.findtext(".//Information/Image/ComponentBitCount") or 0) or None
        # Deep colour whose white isn't known yet gets black fill.
        white = 255 if image.dtype == np.uint8 else 2**bits - 1 if bits and bits < 16 else 0
        glass = white if "S" in image.sizes else 0
        levels = cache(lambda: {1.0: image.directory_entries} | self._coarser_fields(image))

        def pyramid(position: tuple[int, ...]) -> list[Raster]:
            plane = {axis: starts[axis] + index for axis, index in zip(planes, position, strict=True)}
            with reading(self.path, "CZI"):
                return [
                    self._level(czifile.CziImage(self.file, tuple(fields))(**plane), step, image.bbox, glass)
                    for step, fields in sorted(levels().items())
                ]

        return Stack(
            pyramid,
            lambda: pixel_size.stated(image.mpp[1], image.mpp[0]) if image.mpp else (),
            "".join(planes),
            tuple(planes.values()),
            list(image.channels or ()),
            bits,
            Canvas((top, left), (top + height, left + width), "zeiss") if top or left else None,
        )

    def _coarser_fields(self, image: Any) -> dict[float, list[Any]]:
        """The fields of each level that all scenes have. czifile takes a rounded corner for a level of its own."""
        scenes = set(image.scene_indices or ())
        fields = [one for one in self.file.subblock_directory if one.pyramid_type and one.scene_index in {-1, *scenes}]
        levels: dict[float, list[Any]] = {}
        for field in sorted(fields, key=lambda one: -max(one.stored_shape)):  # the largest tell a step most exactly
            size, stored = max(field.shape), max(field.stored_shape)
            steps = [*sorted(levels, key=lambda step: abs(size / step - stored)), round(size / stored), size / stored]
            levels.setdefault(next(step for step in steps if abs(size / step - stored) <= 1), []).append(field)
        held = {step: {field.scene_index for field in fields} for step, fields in levels.items()}
        return {step: levels[step] for step in levels if step > 1 and (-1 in held[step] or scenes <= held[step])}

    def _level(self, level: Any, step: float, bounds: tuple[int, int, int, int], glass: int) -> LazyImage:
        """A level over the finest one's bounds. Its own fields may reach further."""
        left, top, width, height = bounds
        fields = level.directory_entries
        shape = (max(round(height / step), 1), max(round(width / step), 1), *level.shape[2:])
        corners, sizes = (
            np.array([[getattr(one, what)[one.dims.index(axis)] for axis in "YX"] for one in fields])
            for what in ("start", "shape")
        )
        corners -= (top, left)

        def make_tile(tile: Box) -> np.ndarray:
            area = tile.scaled((step, step))
            # czifile's own search sorts by position, but of two fields that overlap the later one must show.
            own = np.flatnonzero(((corners < area[2:]) & (corners + sizes > area[:2])).all(axis=1))
            if not len(own):
                return np.full(tile.shape + shape[2:], glass, level.dtype)
            with reading(self.path, f"an image near x={area.left}, y={area.top}"):
                roi = (left + area.left, top + area.top, *area.shape[::-1])
                part = czifile.CziImage(self.file, tuple(fields[n] for n in own), roi=roi)
                pixels = part.asarray(fillvalue=glass, maxworkers=1).reshape(-1, part.sizes.get("X", 1), *shape[2:])
            if pixels.shape[:2] == tile.shape:
                return pixels
            return pixels.take(range(tile.shape[0]), 0, mode="clip").take(range(tile.shape[1]), 1, mode="clip")

        return lazy.tiled(shape, level.dtype, (TILE, TILE), make_tile)

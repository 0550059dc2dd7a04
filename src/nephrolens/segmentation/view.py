"""A small window of a slide, read at once for a user who waits, and what a network sees in it."""

from functools import cached_property

import cv2
import numpy as np
from PIL import Image

from nephrolens.core import lazy
from nephrolens.core.slide import Slide, level_factor
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box
from nephrolens.segmentation.learned.inference import working_mpp
from nephrolens.segmentation.learned.model import SIZE_MULTIPLE, Model

CONTEXT = 24  # pixels
BLANK = 3  # grey levels; glass varies by less
LOOKS = ((1, 0), (1, 2), (0.7, 1), (1.4, 3))  # how much the window is enlarged, and its quarter turns


def _looked_at(model: Model, rgb: np.ndarray, zoom: float, turns: int) -> np.ndarray:
    size = rgb.shape[1::-1]
    zoomed = [round(side * zoom / SIZE_MULTIPLE) * SIZE_MULTIPLE for side in size]
    seen = cv2.resize(rgb, zoomed, interpolation=cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC)
    logits = np.rot90(model.logits(np.ascontiguousarray(np.rot90(seen, turns))), -turns, (1, 2))
    return np.stack([cv2.resize(np.ascontiguousarray(plane), size) for plane in logits])


class View:
    """A window of the slide at some pixel size."""

    def __init__(self, slide: Slide, mpp: float, centre: np.ndarray, size: tuple[float, float]) -> None:
        self.slide, self.working = slide, slide.resampled(working_mpp(slide, mpp), use_pyramid=True)
        self.step = self.working.step_from(slide)
        sides = np.ceil(np.divide(size, SIZE_MULTIPLE)).astype(int) * SIZE_MULTIPLE
        corner = np.rint((centre + 0.5) / self.step - sides / 2).astype(int)
        self.padded = Box(*corner.tolist(), *(corner + sides).tolist())
        self.box = self.padded.clipped(Box.of(self.working.shape))

    @classmethod
    def around(cls, slide: Slide, mpp: float, box: Box, margin: float = 1) -> View:
        size = np.multiply(box.shape, margin * slide.mpp / working_mpp(slide, mpp)) + 2 * CONTEXT
        return cls(slide, mpp, box.centre - 0.5, tuple(size))

    @cached_property
    def pixels(self) -> np.ndarray:
        """Only the window is resampled: the fixed tiles of `working` would take several times as long."""
        factors = [level_factor(self.slide.shape, level.shape) for level in self.slide.levels]
        k = max(n for n, factor in enumerate(factors) if factor <= max(self.step.min() * 1.02, 1))
        level, step = self.slide.levels[k], self.step / factors[k]
        source = self.box.scaled(step).grown(4).clipped(Box.of(level.shape))
        corners = (np.reshape(self.box, (2, 2)) * step - source[:2]).clip(0, source.shape)
        picture = Image.fromarray(lazy.read(level, source))
        return np.asarray(
            picture.resize(self.box.shape[::-1], Image.Resampling.LANCZOS, tuple(corners[:, ::-1].ravel()))
        )

    @property
    def is_blank(self) -> bool:
        return bool(self.pixels[::2, ::2].std(axis=(0, 1)).max() < BLANK)

    def logits(self, model: Model, looks: int) -> np.ndarray:
        """The mean log odds of the first few `LOOKS`. Another's network runs only as it was made to."""
        before, after = np.abs(np.subtract(self.box, self.padded)).reshape(2, 2)
        padded = np.pad(self.pixels, [*zip(before, after, strict=True), (0, 0)], "symmetric")
        each = [_looked_at(model, padded, *look) for look in LOOKS[: looks if model.description.stages else 1]]
        return np.ascontiguousarray(np.mean(each, axis=0)[:, *self.box.within(self.padded)])

    def pixel_at(self, point: np.ndarray) -> tuple[int, int]:
        row, col = np.clip(((point + 0.5) / self.step).astype(int) - self.box[:2], 0, np.subtract(self.box.shape, 1))
        return int(row), int(col)

    def reach_in(self, box: Box) -> tuple[np.ndarray, np.ndarray]:
        """Each pixel's distance from the middle of a box of the slide, down and across, where its sides are at 1."""
        places = (np.indices(self.box.shape).T + self.box[:2] + 0.5) * self.step
        down, across = np.abs((places - box.centre) / np.divide(box.shape, 2)).T
        return down, across

    def cuts(self, found: Structures) -> bool:
        """Whether an object reaches the window's edge, where the slide goes on."""
        return found.bounds().clipped(self.padded.grown(-2).scaled(self.step)) != found.bounds()

    def on_slide(self, mask: np.ndarray, name: str) -> Structures:
        found = Structures.from_labels(mask, name, self.working.shape, self.box.top, self.box.left)
        found = found.transformed(self.step, 0, self.slide.shape, smooth=True)
        return found.take(found.areas > 0).assign(label=0)

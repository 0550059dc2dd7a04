"""What a model expects and what its outputs mean."""

from dataclasses import dataclass, field
from typing import Literal

ENCODER = "timm/resnet18.a1_in1k"
ENCODER_REVISION = "491b427b45c94c7fb0e78b5474cc919aff584bbf"
MODEL_FORMAT = 1
METADATA_KEY = "nephrolens"
CORE = ":core"
SCLEROSED = "glomerulus:sclerosed"
BACKGROUND = "background"


@dataclass(frozen=True)
class Description:
    """Stored inside our ONNX files, and written as a JSON file beside anyone else's.

    Attributes
    ----------
    mpp
        The pixel size, in µm, at which the network works.
    outputs
        A name for each output channel: a class; `CLASS:core` for the objects' interiors, which splits touching
        ones; `glomerulus:sclerosed`; or `background` for a channel to ignore.
    min_area_um2
        Smaller finds are dropped.
    margin
        The pixels of context that it needs around a tile.
    mean, std
        The network is given `(RGB - mean) / std`, with RGB from 0 to 255.
    activation
        What turns its outputs into probabilities.
    stages, blocks
        The depth of our own U-Net, which makes the file fit for fine-tuning.
    min_confidence
        Finds with a lower mean probability are dropped.
    taught
        The classes that a lab's outlines fine-tuned. The others may have suffered, and are found only when asked for.
    deferred
        Those of `taught` in which it didn't clearly beat the shipped model, and which are left to it.
    limits
        For some classes, the least area and confidence of their own.
    sure_cores
        For some classes, log odds that the core of an object must reach somewhere. False finds seldom have one.
    prominences
        For some classes, how far the chance of a core must dip between two objects to part them.
    coarse_mpp
        If set, glomeruli are first sought at this pixel size, and then each is traced at a finer one.
    """

    mpp: float
    outputs: tuple[str, ...]
    min_area_um2: float = 0.0
    margin: int = 64
    mean: tuple[float, float, float] = (123.675, 116.28, 103.53)
    std: tuple[float, float, float] = (58.395, 57.12, 57.375)
    activation: Literal["sigmoid", "softmax", "none"] = "sigmoid"
    stages: int | None = None
    min_confidence: float = 0.0
    taught: tuple[str, ...] = ()
    blocks: int = 2
    deferred: tuple[str, ...] = ()
    limits: dict[str, tuple[float, float]] = field(default_factory=dict)
    sure_cores: dict[str, float] = field(default_factory=dict)
    prominences: dict[str, float] = field(default_factory=dict)
    coarse_mpp: float | None = None
    format: int = MODEL_FORMAT

    @property
    def classes(self) -> list[str]:
        others = (SCLEROSED, BACKGROUND, *self.deferred)
        return [name for name in self.outputs if not name.endswith(CORE) and name not in others]


def outputs_for(classes: list[str]) -> tuple[str, ...]:
    return tuple(name + part for name in classes for part in ("", CORE))

"""A large network that learns from the few labels, and then labels everything. It needs `pip install transformers`."""

from itertools import product

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from nephrolens.training.loop import DEVICE, HAS_BFLOAT16, scaler

NAME, REVISION = "facebook/dinov2-base", "f9e44c814b77203eaa57a6bdbbd535f21ede1415"
TOKENS, TOKEN_PX = 32, 14  # along the side of a window; what the encoder takes as one
VIEWS = ((1.1, 0), (0.9, 1), (0.72, 2))  # a zoom, and quarter turns


def _block(inputs, outputs, size=3, stride=1):
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


class Teacher(nn.Module):
    """DINOv2 tells what things are, and a few shallow layers on the pixels tell where they end."""

    def __init__(self, outputs, cell):
        from transformers import Dinov2Model

        super().__init__()
        self.side = TOKENS * cell
        self.encoder = Dinov2Model.from_pretrained(NAME, revision=REVISION, drop_path_rate=0.1)
        self.encoder.embeddings.requires_grad_(False)
        widths = [48 << level for level in range(cell.bit_length() - 2)]
        self.gather = _block(4 * self.encoder.config.hidden_size, 256, 1)
        self.down = nn.ModuleList(
            nn.Sequential(_block(finer, own, 3, 2), _block(own, own))
            for finer, own in zip([3, *widths], widths, strict=False)
        )
        self.up = nn.ModuleList(
            nn.Sequential(_block(own + coarser, own), _block(own, own))
            for own, coarser in zip(widths, [*widths[1:], 256], strict=True)
        )
        self.head = nn.Conv2d(widths[0], 4 * outputs, 3, padding=1)

    def of_windows(self, images):
        enlarged = functional.interpolate(images, TOKENS * TOKEN_PX, mode="bilinear")
        states = self.encoder(enlarged, output_hidden_states=True).hidden_states
        tokens = torch.cat([functional.layer_norm(one[:, 1:], one.shape[-1:]) for one in states[3::3]], dim=2)
        x, maps = self.gather(tokens.unflatten(1, (TOKENS, TOKENS)).permute(0, 3, 1, 2)), [images]
        for block in self.down:
            maps.append(block(maps[-1]))
        for block in reversed(self.up):
            doubled = functional.interpolate(x, scale_factor=2, mode="bilinear")
            x = block(torch.cat([doubled.to(x.dtype), maps.pop()], dim=1))
        return functional.pixel_shuffle(self.head(x), 2)

    def forward(self, images):
        if self.training:
            return self.of_windows(images)
        (rows, cols), side = images.shape[2:], self.side
        [image] = images[:, :, _mirrored(rows, side)][..., _mirrored(cols, side)]
        starts = (np.linspace(0, n - side, -(-3 * (n - side) // (2 * side)) + 1).astype(int) for n in image.shape[1:])
        windows = [np.s_[:, top : top + side, left : left + side] for top, left in product(*starts)]
        ramp = torch.signal.windows.cosine(side, device=image.device)
        total = torch.zeros(self.head.out_channels // 4, *image.shape[1:], device=image.device)
        weight, bell = torch.zeros_like(total[:1]), torch.outer(ramp, ramp)
        for first in range(0, len(windows), 64):
            some = windows[first : first + 64]
            for window, logits in zip(some, self.of_windows(torch.stack([image[one] for one in some])), strict=True):
                total[window] += bell * logits
                weight[window] += bell
        return (total / weight)[None, :, :rows, :cols]


def _mirrored(length, least):
    return torch.from_numpy(np.pad(np.arange(length), (0, max(least - length, 0)), "symmetric"))


@torch.no_grad()
def logits_of(teacher, about, image):
    """The mean log odds over the `VIEWS`, as (output, row, column)."""
    scaled, logits = scaler(about)(torch.from_numpy(image[None])), 0
    for zoom, turns in VIEWS:
        view = functional.interpolate(scaled, scale_factor=zoom, mode="bilinear", antialias=True)
        with torch.autocast(DEVICE, torch.bfloat16, enabled=HAS_BFLOAT16):
            seen = teacher.eval()(view.rot90(turns, (2, 3))).rot90(-turns, (2, 3))
        logits += functional.interpolate(seen, image.shape[:2], mode="bilinear")[0] / len(VIEWS)
    return logits

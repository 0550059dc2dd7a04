"""The training loop, for the shipped models and for a lab's own."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

from nephrolens._utils.progress import report
from nephrolens.segmentation.learned.description import Description
from nephrolens.training.augmenting import random_crop, restained
from nephrolens.training.examples import UNKNOWN, YES, Example

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# Processors without these instructions emulate them, ten times slower than float32.
HAS_BFLOAT16 = torch.cuda.is_bf16_supported() if DEVICE == "cuda" else torch.cpu._is_avx512_bf16_supported()
MAX_GRADIENT = 5.0


@dataclass(frozen=True)
class Schedule:
    epochs: int
    steps_per_epoch: int
    batch_size: int = 8
    crop: int = 192
    learning_rate: float = 2e-3
    restaining: float = 0.5
    seed: int = 0
    keeps_best: bool = True
    compiled: bool = False  # faster by a third, after a minute with a C++ compiler
    loaders: int = 0  # processes that cut the batches, to keep a GPU busy
    encoder_rate: float = 1.0  # the share of the learning rate for a network's part `encoder`


@dataclass(frozen=True)
class Epoch:
    """The mean training loss of one epoch, and the Dice of each class on the validation images after it."""

    number: int
    loss: float
    dice: dict[str, float]

    @property
    def score(self) -> float:
        return float(np.mean(list(self.dice.values())))


class Batches(Dataset[tuple[np.ndarray, np.ndarray]]):
    """The images and targets of each step, which depend on its number alone."""

    def __init__(self, examples: Sequence[Example], schedule: Schedule) -> None:
        self.examples, self.schedule = examples, schedule
        self.chances = np.array([one.weight for one in examples]) / sum(one.weight for one in examples)

    def __getitem__(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng([self.schedule.seed, step])
        chosen = rng.choice(len(self.examples), self.schedule.batch_size, p=self.chances)
        crops = [random_crop(self.examples[i], self.schedule.crop, rng) for i in chosen]
        images = [restained(image, self.schedule.restaining, rng) for image, _ in crops]
        return np.stack(images), np.stack([targets for _, targets in crops])


def fit(
    network: nn.Module,
    description: Description,
    training: Sequence[Example],
    validation: Sequence[Example],
    schedule: Schedule,
    on_epoch: Callable[[Epoch], None],
    checkpoint: Path | None = None,
) -> Epoch:
    """Train `network` in place, leave it as it was after its best epoch even if cancelled, and return that epoch.

    With a `checkpoint`, which is written after each epoch, a run that was stopped goes on from there.
    """
    steps = schedule.epochs * schedule.steps_per_epoch
    network.to(DEVICE, memory_format=torch.channels_last)
    groups = [
        {"params": [one for name, one in network.named_parameters() if name.startswith("encoder.") == is_encoder]}
        for is_encoder in (False, True)
    ]
    optimizer = torch.optim.AdamW(groups, weight_decay=0.02, fused=True)
    peaks = [schedule.learning_rate, schedule.learning_rate * schedule.encoder_rate]
    rate = torch.optim.lr_scheduler.OneCycleLR(optimizer, peaks, total_steps=steps, pct_start=0.1)
    resumable = {"network": network, "optimizer": optimizer, "rate": rate}
    if checkpoint and checkpoint.is_file():
        for name, state in torch.load(checkpoint, weights_only=True).items():
            resumable[name].load_state_dict(state)
    best = None

    def loss_of(images: Tensor, targets: Tensor) -> Tensor:
        return _loss(_logits(network, images), targets)

    forward = torch.compile(loss_of) if schedule.compiled else loss_of
    loader = DataLoader(
        Batches(training, schedule),
        batch_size=None,
        sampler=range(rate.last_epoch, steps),
        num_workers=schedule.loaders,
        pin_memory=DEVICE == "cuda",
        multiprocessing_context="fork" if schedule.loaders else None,  # so that they share the examples
    )
    batches, scaled = iter(loader), scaler(description)

    def step(images: Tensor, targets: Tensor) -> Tensor:
        loss = forward(scaled(images), _on_device(targets))
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), MAX_GRADIENT)
        optimizer.step()
        rate.step()
        report("Training", rate.last_epoch, steps)
        return loss.detach()

    try:
        for number in range(rate.last_epoch // schedule.steps_per_epoch + 1, schedule.epochs + 1):
            network.train()
            loss = torch.stack([step(*batch) for batch in islice(batches, schedule.steps_per_epoch)]).mean().item()
            epoch = Epoch(number, loss, validate(network, description, validation))
            if best is None or not schedule.keeps_best or epoch.score >= best[0].score:
                best = epoch, copy.deepcopy(network.state_dict())
            if checkpoint and number < schedule.epochs:
                torch.save({name: part.state_dict() for name, part in resumable.items()}, checkpoint)
            on_epoch(epoch)
    finally:
        if best:
            network.load_state_dict(best[1])
    assert best is not None
    return best[0]


def validate(network: nn.Module, description: Description, examples: Sequence[Example]) -> dict[str, float]:
    """Dice over all known pixels, for each class that the examples show."""
    overlap, total, shown = np.zeros((3, len(description.outputs)))
    for example in examples:
        found = (predict(network, description, example.image) > 0.5) & (example.targets != UNKNOWN)
        true = example.targets == YES
        overlap += (found & true).sum(axis=(0, 1))
        total += found.sum(axis=(0, 1)) + true.sum(axis=(0, 1))
        shown += true.any(axis=(0, 1))
    return {
        name: float(2 * overlap[i] / total[i])
        for i, name in enumerate(description.outputs)
        if name in description.classes and shown[i]
    }


def predict(network: nn.Module, description: Description, image: np.ndarray) -> np.ndarray:
    """The probability of each output at each pixel of one small image."""
    rows, cols = image.shape[:2]
    padded = np.pad(image, ((0, -rows % 32), (0, -cols % 32), (0, 0)), mode="symmetric")
    with torch.no_grad():
        logits = _logits(network.eval(), scaler(description)(torch.from_numpy(padded[None])))
    return logits[0, :, :rows, :cols].sigmoid().permute(1, 2, 0).cpu().numpy()


def _on_device(batch: Tensor) -> Tensor:
    return batch.to(DEVICE, non_blocking=True).permute(0, 3, 1, 2)


def scaler(description: Description) -> Callable[[Tensor], Tensor]:
    """What turns a stack of RGB images into the network's input."""
    mean, std = (torch.tensor(one, device=DEVICE)[:, None, None] for one in (description.mean, description.std))
    return lambda images: (_on_device(images) - mean) / std


def _logits(network: nn.Module, images: Tensor) -> Tensor:
    with torch.autocast(DEVICE, torch.bfloat16, enabled=HAS_BFLOAT16):
        return network(images).float()


def _loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy plus Dice loss of each output, over the pixels where it is known."""
    logits, targets = logits.contiguous(), targets.contiguous()
    known, pixels = (targets != UNKNOWN).float(), (0, 2, 3)
    true = known * targets / YES
    surprise = functional.binary_cross_entropy_with_logits(logits, true, known, reduction="none")
    found = logits.sigmoid() * known
    slack = targets[0, 0].numel() / 100  # a batch with none of a class shouldn't punish the faintest doubt
    # In this form the Dice loss is least where the chances agree, and doesn't push them to 0 or 1.
    dice_loss = (found - true).abs().sum(pixels) / (found.sum(pixels) + true.sum(pixels) + slack)
    return (surprise.sum(pixels) / (known.sum(pixels) + slack) + dice_loss).mean()

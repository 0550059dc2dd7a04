"""Train the kidney or nuclei network from a teacher: `python scripts/distil.py kidney|nuclei [--refine]`.

The large teacher needs a GPU. With `--refine`, the shipped network is both teacher and start, which a CPU manages.
The examples are packed into `MODEL.zip` in `--work`, which is all of the images that the training needs. Checkpoints
are kept there too, so a run that was stopped goes on. Test images are never read here; `benchmarks/accuracy.py`
scores on them.
"""

import argparse
import os
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

import cv2
import torch
from recipes import packs
from recipes.common import calibration_images
from recipes.distilling import mixture, taught
from recipes.plans import PLANS
from recipes.teacher import Teacher, logits_of

from nephrolens.segmentation.learned.eight_bit import calibrated
from nephrolens.segmentation.learned.model import shipped
from nephrolens.training import loop, unet


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=list(PLANS))
    parser.add_argument("--work", type=Path, default=Path("training-runs"))
    way = parser.add_mutually_exclusive_group()
    way.add_argument("--refine", action="store_true")
    way.add_argument("--without", metavar="GROUP", help="keep a source out, such as monuseg, to judge on it")
    args = parser.parse_args()
    args.work.mkdir(exist_ok=True)
    plan = PLANS[args.model].without(args.without) if args.without else PLANS[args.model]
    name = args.model + (f"-without-{args.without}" if args.without else "-refined" if args.refine else "")
    if not (pack := args.work / f"{args.model}.zip").is_file():
        packs.write(pack, import_module(f"recipes.{args.model}").groups(args.work))
    groups = packs.read(pack)
    validation = groups.pop("validation")
    torch.manual_seed(0)
    cv2.setNumThreads(0)

    def train(network, role, examples, schedule):
        schedule = replace(schedule, loaders=os.cpu_count() - 1 if loop.DEVICE == "cuda" else 0)
        checkpoint = args.work / f"{name}-{role}.checkpoint"
        loop.fit(network, plan.model, examples, validation, schedule, print, checkpoint)

    if args.refine:
        start = shipped(args.model)
        student, schedule = unet.from_file(start.path, start.description, plan.model.outputs), plan.refining
        groups = taught(plan.taught_by_itself(), groups, start.logits_of_both_views)
    else:
        student, schedule = unet.from_imagenet(plan.model), plan.student
        teacher = Teacher(len(plan.model.outputs), plan.cell)
        if not (learned := args.work / f"{name}-teacher.pt").is_file():
            train(teacher, "teacher", mixture(plan, groups, for_teacher=True), plan.teacher)
            torch.save(teacher.state_dict(), learned)
        teacher.to(loop.DEVICE).load_state_dict(torch.load(learned, weights_only=True))
        groups = taught(plan, groups, partial(logits_of, teacher, plan.model))
    train(student, "student", mixture(plan, groups, for_teacher=False), schedule)
    finished = calibrated(unet.to_bytes(student, plan.model), calibration_images(plan.model.mpp))
    (args.work / f"{name}.onnx").write_bytes(finished)


if __name__ == "__main__":
    main()

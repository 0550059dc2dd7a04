"""Tissue patterns, and what they predict, in plain words and pictures."""

from collections.abc import Callable

import cv2
import numpy as np
import pandas as pd

from nephrolens.analysis.outcome import FOLDS, TOP_SEVEN, TREES, Prediction
from nephrolens.cohort.pattern_folder import PatternModel, pattern_map, typical_patches
from nephrolens.core.classes import pattern_color
from nephrolens.core.slide import Slide
from nephrolens.features.resnet import PATCH
from nephrolens.plots import prediction as plots
from nephrolens.plots.gallery import Picture, overview, with_legend
from nephrolens.reports.page import Section

MAP_SIZE = 480
MAPS_IN_REPORT = 12
PATCH_SIZE = 112


def map_picture(own: pd.DataFrame, slide: Slide, model: PatternModel) -> np.ndarray:
    """The slide, and beside it the slide under its patterns, over their legend."""
    rgb, (numbers, step) = overview(slide, MAP_SIZE), pattern_map(own, slide, model.recipe.mpp)
    rows, cols = (
        ((np.arange(size) + 0.5) * whole / size / span).astype(int).clip(max=last - 1)
        for size, whole, span, last in zip(rgb.shape, slide.shape, step, numbers.shape, strict=False)
    )
    shown = numbers[rows[:, None], cols]
    colors = np.array([pattern_color(number) for number in range(len(model.names) + 1)], np.uint8)[shown]
    both = np.hstack([rgb, np.where(shown[..., None] > 0, cv2.addWeighted(rgb, 0.3, colors, 0.7, 0), rgb)])
    legend = {f"{number}. {name}": pattern_color(number) for number, name in enumerate(model.names, 1)}
    return with_legend(Picture(both, 2 * slide.shape[1] * slide.spacing[1], legend=legend))


def verdict(prediction: Prediction) -> str:
    top, outcome = prediction.metrics.set_index("features").loc[TOP_SEVEN], prediction.outcome
    return (
        f"{outcome.truth.sum()} of {len(outcome.truth)} subjects have {outcome.name} {outcome.event}. "
        "On subjects kept out, "
        f"the top seven features give an AUC of {top['auc']:.2f} (95% interval {top['auc_low']:.2f} to "
        f"{top['auc_high']:.2f}; 0.5 is chance)."
    )


def _outcome(prediction: Prediction) -> Section:
    truth = prediction.outcome.truth.to_numpy()
    figures = {
        "ROC of each group of features, out of fold, with its area.": plots.roc_curves(
            {str(name): (truth, own.to_numpy()) for name, own in prediction.chances.items()}
        ),
        "Importances in a forest on all subjects. Blue: the top seven.": plots.importances(
            {"mean decrease in Gini": prediction.importances}, prediction.top
        ),
    }
    method = (
        f"Subjects were dealt into {FOLDS} folds. The patterns, the graph networks, "
        f"the choice of seven and forests of {TREES} trees "
        "were fitted without each fold and scored on it, so the seven may differ between folds. "
        "Rates are at a chance of one half; p-values are DeLong's and intervals Wilson's, both on twice the "
        "variance of one test set, as the folds share their training subjects."
    )
    return Section(
        "Outcome",
        [verdict(prediction), f"On all subjects the top seven are {', '.join(prediction.top)}.", method],
        table=prediction.metrics,
        figures=figures,
    )


def sections(
    table: pd.DataFrame,
    model: PatternModel,
    maps: dict[str, np.ndarray],
    slide_of: Callable[[str], Slide],
    prediction: Prediction | None,
    left_out: list[str],
) -> list[Section]:
    shares, recipe = table["pattern"].value_counts(normalize=True), model.recipe
    galleries = {
        f"{number}. {model.names[number - 1]}: {shares[number]:.0%} of patches": [
            np.full((PATCH_SIZE, 24, 3), pattern_color(number), np.uint8),
            *pictures,
        ]
        for number, pictures in typical_patches(table, model, slide_of, PATCH_SIZE).items()
    }
    description = (
        "the last block of an ImageNet ResNet-18"
        if recipe.embedding == "resnet"
        else "its intensity, texture and colour features"
    )
    silhouettes = ", ".join(f"{k}: {value:.3f}" for k, value in model.patterns.silhouettes.items())
    method = (
        f"Slides were brought to one colour (Reinhard) and cut into patches of {PATCH} px at {recipe.mpp:.3g} µm per "
        "pixel. Each patch that is "
        f"mostly tissue was described by {description}. "
        f"K-means gave {len(model.names)} patterns (silhouettes {silhouettes}), numbered along the first axis of MDS."
    )
    return [
        *([_outcome(prediction)] if prediction else []),
        Section(
            "Patterns",
            [
                f"{len(table):,} patches of {table['slide'].nunique()} slides. "
                "Each row shows a pattern's colour and typical patches.",
                *left_out,
            ],
            galleries=galleries,
        ),
        Section(
            "Maps",
            ["The folder “maps” has every slide's."],
            galleries={name: [maps[name]] for name in list(maps)[:MAPS_IN_REPORT]},
        ),
        Section("Methods", [method]),
    ]

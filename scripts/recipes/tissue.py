"""Whether an image is kidney at the pixel size that it claims, kidney at a wrong one, or something else."""

import numpy as np
import real_data
from PIL import Image

from nephrolens.datasets.synthetic import generate
from nephrolens.io.slides import open_slide
from nephrolens.segmentation.learned.description import Description
from nephrolens.segmentation.learned.plausibility import LOOKS
from nephrolens.training.examples import UNKNOWN, YES, Example
from nephrolens.training.loop import Schedule
from recipes import painted
from recipes.common import rodent_fields, rodent_stains, slide_tiles, unlabelled
from recipes.scaling import anywhere_in, sharing, zoomed

MODEL = Description(1.5, LOOKS, stages=2, blocks=1)
SIDE = 384


def example(image, zoom, look, rng, softness=1):
    image = zoomed(zoomed(image[anywhere_in(image, (round(SIDE / zoom),) * 2, rng)], zoom / softness), softness)
    green = zoomed(image[..., 1], 1 / 8)
    is_tissue = np.array(Image.fromarray(green < 0.9 * max(np.percentile(green, 99.5), 215)).resize(image.shape[1::-1]))
    return Example(image, np.where(is_tissue[..., None], YES * np.equal(LOOKS, look), UNKNOWN).astype(np.uint8))


def of_set(source, step=1):
    rows = real_data.index(source, "train", "validation").iloc[::step]
    return [(real_data.image(row), getattr(row, "mpp", 0.4)) for row in rows.itertuples()]


def kidneys(work):
    section = np.asarray(open_slide(real_data.DATA / "slides" / "section.tif", 4.0).levels[0])
    return [
        *(of_set(source) for source in ("glomeruli-widefield", "glomeruli-multistain", "glomeruli-pas-tiles")),
        of_set("glomeruli-he-biopsies", 3),
        [one for one in of_set("human-compartments") if one[1] > 0.5],
        of_set("mouse-sections") * 20 + [(section, 4.0)] * 40,
        [(image, 0.5) for image in (*unlabelled("unlabelled/human-pas").values(), *slide_tiles(40, 1024).values())],
        [*rodent_fields().values(), *rodent_stains().values()] * 2,
        [(image, 0.45) for image in unlabelled("unlabelled-stains/images", "multi*").values()]
        + [(real_data.image(row), 0.8) for row in real_data.index("glomeruli-pas-crops").iloc[::40].itertuples()],
        [(field.image, painted.MPP) for field in painted.fields(work, range(60))]
        + [(generate(seed, 512, seed / 19).image, 0.5) for seed in range(20)],
    ]


def data(work):
    rng, examples = np.random.default_rng(0), []
    groups = kidneys(work)
    for group in groups:
        for look, share, errors in (
            ("kidney", 0.55, (0.6, 1.7)),
            ("enlarged", 0.12, (5, 14)),
            ("shrunken", 0.12, (0.07, 0.2)),
        ):
            own = []
            for image, mpp in group * 2:
                zoom = mpp / MODEL.mpp * np.exp(rng.uniform(*np.log(errors)))
                softness = rng.uniform(1, max(5 / max(zoom, 1), 1)) if rng.random() < 0.2 else 1
                if min(image.shape[:2]) * zoom >= 24:
                    own.append(example(image, zoom, look, rng, softness))
            examples += sharing(own, share / len(groups)) if own else []
    others = [of_set("nuclei-more"), of_set("nuclei-dsb2018"), of_set("nuclei-monuseg") * 6]
    others.append([(image, 1.5) for image in unlabelled("artefacts/images").values()] * 6)
    for group, share in zip(others, (0.08, 0.02, 0.08, 0.04), strict=True):
        zooms = [np.exp(rng.uniform(-0.3, 0.6)) * mpp / MODEL.mpp for _, mpp in group]
        examples += sharing([example(one[0], z, "foreign", rng) for one, z in zip(group, zooms, strict=True)], share)
    examples = [one for one in examples if (one.targets != UNKNOWN).mean() > 0.1]
    rows = real_data.index("glomeruli-hubmap").itertuples()
    return examples, [example(real_data.image(row), row.mpp / MODEL.mpp, "kidney", rng) for row in rows]


SCHEDULE = Schedule(5, 500, 16, 96, 1.5e-3, restaining=0.5, keeps_best=False, compiled=True)

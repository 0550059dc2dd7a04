"""Do each job on a tiny input, which compiles the kernels that it needs: `python scripts/rehearse.py FOLDER`."""

import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "src"))

MAX_PROCESSES = 4
SIDE = 512


@cache
def tissue():
    from nephrolens.datasets.synthetic import generate

    return generate(1, SIDE, 0.3)


def read_only(array):
    """As Pillow gives them, which to Numba is another type."""
    view = array.view()
    view.flags.writeable = False
    return view


def given(**others):
    return {"image": tissue().image, "mpp": tissue().mpp, "stain": "pas"} | others


def radiomics(nephrolens, folder):
    nephrolens.measure(**given(labels=tissue().structures, features="radiomics"))
    gray = tissue().image[..., 1].astype("uint16")
    nephrolens.measure(gray, tissue().labels["tubule"], mpp=tissue().mpp, features="radiomics", instances=True)


def finding(nephrolens, folder):
    found = nephrolens.segment(**given(out=folder / "found.geojson", classes="all", skip_checks=True))
    nephrolens.convert(folder / "found.geojson", tissue().image, folder / "found.tif", mpp=tissue().mpp)
    nephrolens.evaluate(folder / "found.tif", found)
    for method in ("learned", "watershed"):
        nephrolens.nuclei(**given(method=method, table=folder / f"{method}.csv"))
    nephrolens.quantify(**given(structures=tissue().structures, skip_checks=True))


def convolution(nephrolens, folder):
    """Only some processors come to it by themselves."""
    import numpy as np

    from nephrolens.segmentation.learned.winograd import Convolution

    weights, bias, gain = np.zeros((16, 16, 3, 3), "int8"), np.zeros(16, "int32"), np.ones(16, "float32")
    with ThreadPoolExecutor() as pool:
        Convolution(weights, bias, gain, 0, 1)(np.zeros((1, 4, 4, 16), "uint8"), pool, 1)


def other_features(nephrolens, folder):
    nephrolens.measure(**given(labels=tissue().structures, features="morphology,color,nuclei,histolens,mrps"))


def gabor(nephrolens, folder):
    nephrolens.segment(**given(method="gabor", skip_checks=True))


def masks(nephrolens, folder):
    import numpy as np

    from nephrolens.stains.model import StainModel

    for dtype in ("uint8", "uint16", "int32", "int64"):
        labels = tissue().labels["tubule"].astype(dtype)
        for own in (labels, read_only(labels)):
            nephrolens.measure(**given(labels=own, features="color", instances=True, measure_at=1))
    np.asarray(tissue().structures)
    stain = StainModel.preset("pas")
    stain.classify(tissue().image)
    stain.separate(read_only(tissue().image))
    stain.levels_and_roles(read_only(tissue().image))


def analyses(nephrolens, folder):
    import numpy as np
    import pandas as pd

    from nephrolens.analysis.umap import layout

    values = np.random.default_rng(0).normal(size=(60, 3))
    table = pd.DataFrame(values).add_prefix("f").assign(subject=np.arange(60) % 3, group=np.repeat(["a", "b"], 30))
    nephrolens.compare(table, "a", design="paired")
    nephrolens.rank(table)
    layout(values, values[:, :2])


def rehearse(job, target):
    import nephrolens
    from nephrolens._utils import kernel_cache

    kernel_cache.SHIPPED = target  # and not those of an earlier build
    with nephrolens.reporting(on_notice=lambda _: None), tempfile.TemporaryDirectory() as folder:
        job(nephrolens, Path(folder))


def main(target):
    os.environ["NUMBA_CACHE_DIR"] = str(target)
    with ProcessPoolExecutor(min(os.process_cpu_count() or 1, MAX_PROCESSES)) as pool:
        jobs = (radiomics, finding, convolution, other_features, gabor, masks, analyses)
        for done in [pool.submit(rehearse, job, target) for job in jobs]:
            done.result()


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())

"""Real texture of any size, and timing."""

import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "scripts"))
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import real_data

MPP = 0.337
CLASS_MAP = "1=tubule,2+3=glomerulus,3=tuft,4=vein,5+6=artery,6=lumen"


def mosaic(side):
    """An image and its class map, tiled from the mouse PAS patches."""
    rows = list(real_data.index("mouse-compartments").itertuples())
    count = -(-side // 516)
    chosen = np.random.default_rng(0).integers(len(rows), size=(count, count))
    parts = ([read(row)[:516, :516] for row in rows] for read in (real_data.image, real_data.mask))
    return [np.vstack([np.hstack([own[k] for k in line]) for line in chosen])[:side, :side].copy() for own in parts]


def seconds(job, repeats=3):
    """The best of some runs, after one that loads and compiles unless there is only one."""
    times = []
    for _ in range(repeats + (repeats > 1)):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times[-repeats:])


def command(*words):
    """The seconds and the peak GiB of one `nephrolens` command."""
    start, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile() as said:
        process = psutil.Popen([sys.executable, "-m", "nephrolens", *map(str, words)], stderr=said, stdout=said)
        while process.poll() is None:  # the system's own figure would include this process's peak
            with suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.01)
        said.seek(0)
        assert process.returncode == 0, said.read().decode()
    return time.perf_counter() - start, peak / 2**30


def run_parts(parts, *arguments):
    """Run the parts that the command line names, or all."""
    import nephrolens

    names = sys.argv[1 + len(arguments) :]
    with nephrolens.reporting(on_notice=lambda _: None):
        for part in parts:
            if not names or part.__name__ in names:
                part(*arguments)

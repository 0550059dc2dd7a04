"""Networks give the same bytes whichever engine convolves them, and so on every processor."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from nephrolens.segmentation.learned import winograd
from nephrolens.segmentation.learned.eight_bit import EightBit
from nephrolens.segmentation.learned.model import shipped_path


def plainly_convolved(pixels, weights, bias, gain, zero, border):
    framed = np.pad(pixels.astype(int), [(border, border), (border, border), (0, 0)])
    windows = sliding_window_view(framed, weights.shape[2:], (0, 1))
    sums = np.einsum("rcikl,oikl->rco", windows, weights.astype(int)) + bias
    return (np.rint(sums.astype(np.float32) * gain) + zero).clip(0, 255)


@pytest.mark.parametrize(
    ("shape", "taps", "border"),
    [((1, 1, 16), 3, 1), ((2, 6, 256), 3, 1), ((22, 19, 32), 3, 1), ((5, 4, 12), 4, 0), ((20, 18, 12), 4, 0)],
)
@pytest.mark.parametrize("is_extreme", [False, True])
def test_a_convolution_is_exact_at_any_size_and_level(shape, taps, border, is_extreme, monkeypatch):
    rng = np.random.default_rng(0)
    pixels = rng.choice([0, 255] if is_extreme else range(256), shape).astype(np.uint8)
    weights = rng.choice([-63, 63] if is_extreme else range(-63, 64), (48, shape[2], taps, taps)).astype(np.int8)
    bias, gain = rng.integers(-9999, 9999, 48, np.int32), np.geomspace(1e-5, 1e4, 48, dtype=np.float32)
    monkeypatch.setattr(winograd, "WORTH_A_THREAD", 1)
    with ThreadPoolExecutor() as pool:
        found = winograd.Convolution(weights, bias, gain, 100, border)(pixels[None], pool, 3)[0]
    np.testing.assert_array_equal(found, plainly_convolved(pixels, weights, bias, gain, 100, border))
    assert len(np.unique(found)) > 10


@pytest.mark.parametrize("name", ["kidney", "nuclei"])
def test_both_engines_agree_on_a_shipped_network(name, tissue, monkeypatch):
    def logits(is_ours, threads):
        monkeypatch.setattr(winograd, "suits_processor", lambda: is_ours)
        return EightBit(shipped_path(name).read_bytes(), threads)(np.ascontiguousarray(tissue.image[:96, :160]))

    expected = logits(False, 1)
    assert expected.min() < 0 < expected.max()
    np.testing.assert_array_equal(logits(True, 2), expected)

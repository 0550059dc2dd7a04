"""Finding a slide's white, its dyes and their strength, from squares of its pixels. docs/staining.md gives the reasons.

Every limit is relative to the slide's own white and depth of colour, or lies far outside the usual, so that another
lamp or a paler run scales all that is found and changes no verdict on a pixel.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from nephrolens.core.blobs import roundness
from nephrolens.core.errors import InputError
from nephrolens.stains.declaration import Hues, Stain
from nephrolens.stains.model import BLANK_BELOW, DENSITY_OF_BYTE, Levels, StainModel, as_vector

BRIGHTEST, PLATEAU = 99.8, 0.975  # a percentile, and the share of its brightness that is still glass
LAMP_MAGENTA, LAMP_WARMTH = (-0.13, 0.075), (-0.3, 0.5)  # in density: green against the others, and blue against red
PINKEST_GLASS = 0.16  # a poor white balance; pale tissue can be as pink, so only wide glass may be
PALEST_TISSUE = 0.92  # of white, in the colour that it absorbs least
GUESSED_WARMTH = -0.05, 0.12
YELLOW, MOST_LUMINA = 0.14, 0.28  # a warmth, and a share of the tissue
WIDE_GLASS, DRAWN_ON, LEAST_FLAT = 0.02, 0.02, 0.001  # of all pixels
LEAST_DEPTH, LEAST_PIXELS = 0.1, 50
SATURATED = 3.2  # beyond this density, a colour is the sensor's noise
STRENGTHS = 0.25, 4.0
OWN_SHARE = 0.7  # how far the membranes decide the strength; the depth of all tissue decides the rest
MEMBRANES_TO_DEPTH = 0.5, 2.0
COLLAGEN_TO_DEPTH = 0.45, 3.0
SURELY_MARKED = 0.45
LEAST_COLLAGEN = 0.1  # of the squares
MOST_GROUND = 0.2  # of a chromogen, that may pass for the tissue's own tint
NUCLEUS_SIGMA_UM = 2.0
IRON_HEMATOXYLIN = 0.55, 0.68, 0.485
LEAST_NUCLEAR_DEGREES = 9  # from collagen


@dataclass(frozen=True)
class Sample:
    """Squares of tissue as (square, row, column, colour) at `mpp`, and which of their pixels count.

    `bright` are smoothed pixels that may be glass: some lie `inside` the tissue, and some in a flat place.
    `white` and `dyes` are pixels that a user pointed at.
    """

    squares: np.ndarray
    mpp: float
    counts: np.ndarray
    bright: np.ndarray
    inside: np.ndarray
    is_flat: np.ndarray
    white: np.ndarray | None = None
    dyes: dict[int, np.ndarray] = field(default_factory=dict)


def white_of(sample: Sample, stain: Stain | None = None) -> tuple[np.ndarray, bool]:
    """The colour of glass or lumina and whether there are any. If not, it is a guess."""
    pixels, inside, is_flat = sample.bright, sample.inside, sample.is_flat
    if not len(pixels):
        return np.full(3, 255.0), True
    brightness = pixels @ np.ones(3, np.float32)
    if np.mean(~inside) > WIDE_GLASS:
        # The little that outshines a wide stretch of glass is a scale bar or a label, drawn on the picture.
        is_scene = brightness <= np.percentile(brightness[~inside], 80) / PLATEAU
        if np.mean(~is_scene) < DRAWN_ON:
            pixels, brightness, inside, is_flat = (one[is_scene] for one in (pixels, brightness, inside, is_flat))
    top = np.percentile(brightness, BRIGHTEST)
    # Sharpening and compression brighten a narrow lumen, and tint it with the colour beside it.
    is_wide = is_flat & (brightness >= PALEST_TISSUE * top)
    if is_wide.mean() > LEAST_FLAT:
        is_white = is_wide & (brightness >= PLATEAU * np.percentile(brightness[is_wide], 90))
    else:
        is_white = brightness >= PLATEAU * top
    white = np.maximum(pixels[is_white].mean(axis=0, dtype=float), 1)
    red, green, blue = -np.log(white)
    is_beside_tissue = np.mean(is_white & ~inside) > WIDE_GLASS / 2
    is_cytoplasm = _is_picric(white, pixels, brightness / top, inside, stain)
    brightest = np.maximum(np.percentile(pixels[:: len(pixels) // 50_000 + 1], BRIGHTEST, axis=0), 1)
    if (
        LAMP_MAGENTA[0] < green - (red + blue) / 2 < (PINKEST_GLASS if is_beside_tissue else LAMP_MAGENTA[1])
        and LAMP_WARMTH[0] < blue - red < LAMP_WARMTH[1]
        and (white > 0.95 * PALEST_TISSUE * brightest).all()
        and not is_cytoplasm
    ):
        return white, True
    # Every dye absorbs green, but some pass red and some blue.
    warmth = np.clip(np.log(brightest[0] / brightest[2]), *GUESSED_WARMTH)
    lamp = np.exp(-warmth * np.array([0, 0.4, 1]))
    return lamp * min((brightest / lamp).max() / PALEST_TISSUE, 255 / lamp.max()), False


def _is_picric(
    white: np.ndarray, pixels: np.ndarray, brightness: np.ndarray, inside: np.ndarray, stain: Stain | None
) -> bool:
    """Picric acid has nearly the colour of a warm lamp. But it fills or shades the tissue, and little else is blue."""
    _, green, warmth = np.log(white[0] / white)
    is_near = brightness >= PALEST_TISSUE
    # A lamp has lost a third as much green as blue, or more. A stain that is known to be yellow gets the benefit.
    most_green = 0.3 if stain is None else 0.45 if np.argmax(next(iter(stain.dyes.values()))) == 2 else -np.inf
    if warmth < YELLOW or green > most_green * warmth:
        return False
    is_blue = ~is_near & (pixels[:, 2] / white[2] > 1.03 * pixels[:, 0] / white[0])
    has_no_plateau = (brightness >= PLATEAU).sum() < 0.2 * is_near.sum()
    is_tissue = (is_near & inside).sum() >= 0.7 * is_near.sum() > 0 and (
        is_near[inside].mean() > MOST_LUMINA or has_no_plateau
    )
    is_no_lamp = warmth > 2 * YELLOW and green < 0.28 * warmth
    return bool((is_tissue or is_no_lamp) and np.sum(is_blue & inside) <= 0.25 * inside.sum())


def hues_of(pixels: np.ndarray, white: np.ndarray) -> Hues | None:
    """Of the RGB pixels that are coloured or dark, if there are enough."""
    red, green, blue = densities(pixels, white).T
    depth, spread = (
        red + green + blue,
        np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue),
    )
    is_stained = ((depth > 0.2) & (spread > 0.04)) | (depth > 2)
    if np.count_nonzero(is_stained) < 10 * LEAST_PIXELS:
        return None
    red, green, blue, depth = (one[is_stained] for one in (red, green, blue, depth))
    warmth = (blue - red) / depth
    return Hues(warmth, (green - (red + blue) / 2) / depth - (0.095 - 0.2 * warmth), depth)


def densities(rgb: np.ndarray, white: np.ndarray) -> np.ndarray:
    return DENSITY_OF_BYTE.astype(np.float32)[rgb] + np.log(white / 255).astype(np.float32)


def degrees_between(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.degrees(np.arccos((unit(first) @ unit(second)).clip(-1, 1)))


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)


def depth_of(totals: np.ndarray) -> float:
    """The median density of what is stained."""
    if np.count_nonzero(totals > LEAST_DEPTH) < LEAST_PIXELS:
        return np.nan
    rough = np.median(totals[totals > max(0.1 * np.percentile(totals, 99), LEAST_DEPTH)])
    return float(np.median(totals[totals > BLANK_BELOW * min(rough, 2 * np.percentile(totals, 75) + LEAST_DEPTH)]))


def calibrated(model: StainModel, sample: Sample) -> StainModel:
    """The model with the levels of one slide."""
    stain = model.stain
    white, has_glass = white_of(sample, stain) if sample.white is None else (np.maximum(sample.white, 1), True)
    squares = densities(sample.squares, white)
    totals = squares @ np.ones(3, np.float32)
    usual = replace(Levels.usual(model), white=as_vector(white), has_glass=has_glass)
    depth = depth_of(totals[sample.counts])
    if stain.is_quantified:  # the depth of what is negative, or it would follow the result
        counter, marker = np.moveaxis(squares @ usual.unmixing(stain).astype(np.float32), -1, 0)
        is_negative = sample.counts & ((marker < counter) | (marker < SURELY_MARKED))
        depth = np.fmin(depth_of(totals[is_negative]), depth)
    if np.isnan(depth):
        return replace(model, levels=usual)
    is_stained = sample.counts & (totals > BLANK_BELOW * depth)
    pixels = squares[is_stained]
    pixels = pixels[:: len(pixels) // 60_000 + 1]
    filled = is_stained.mean(axis=(1, 2))
    squares = squares[filled >= 0.6 * np.percentile(filled[filled >= 0.2 * filled.max()], 90)]
    nucleus = _typical_nucleus(squares, sample.mpp, stain, depth) if stain.shows_fibrosis else None
    vectors = _own_dyes(stain, pixels, depth, nucleus) if model.has_usual_vectors else np.array(model.vectors)
    for k, clicked in sample.dyes.items():
        vectors[k] = _clicked_dye(densities(clicked, white), depth)
    own = replace(usual, vectors=model.with_vectors(vectors).vectors, depth=depth)
    second = own.unmixing(stain)[:, 1].astype(np.float32)

    def across_squares(weights: np.ndarray, within: list[float], across: float) -> np.ndarray:
        return np.percentile(np.percentile(squares @ weights, within, axis=(1, 2)), across, axis=1)

    ground, peak = across_squares(model.deep_weights(own), [50, 97], 50)
    own = replace(
        own,
        deep=max((ground + peak) / 2, 1.4 * ground, 0.3 * depth),
        contrast=max(peak - ground, (0.6 if stain.marker.marks_cells else 0.2) * depth),
    )
    overall = depth / stain.usual_depth
    if stain.marker.reference == "membranes":
        ground, peak = across_squares(second, [50, 93], 35)
        ratio = np.clip(peak / stain.marker.usual / overall, *MEMBRANES_TO_DEPTH)
        above_ground = 1.3 * ground / (stain.marker.threshold * np.log(10))
        own = replace(own, strength=max(overall * ratio**OWN_SHARE, above_ground))
    elif nucleus is not None:
        own = _with_collagen(stain, own, squares, pixels, nucleus)
    else:
        amounts = pixels @ second
        tinted = amounts[amounts < 2.5 * MOST_GROUND]
        own = replace(own, ground=np.clip(np.median(tinted) if len(tinted) else 0, 0, MOST_GROUND))
    return replace(model, levels=replace(own, strength=np.clip(own.strength, *STRENGTHS)).rounded())


def _typical_nucleus(squares: np.ndarray, mpp: float, stain: Stain, depth: float) -> np.ndarray:
    """The density of the roundest spot in each square. In a stain for collagen, nuclei have a dye of their own."""
    usual, side = depth * np.array(IRON_HEMATOXYLIN), squares.shape[1]
    if mpp > NUCLEUS_SIGMA_UM or side < 8:
        return usual
    spots = roundness(np.ascontiguousarray(squares[..., 0]).reshape(-1, side), NUCLEUS_SIGMA_UM / mpp)
    spots = spots.reshape(-1, side, side)[:, 3:-3, 3:-3].reshape(len(squares), -1)
    colors = squares[:, 3:-3, 3:-3].reshape(len(squares), -1, 3)[np.arange(len(squares)), spots.argmax(axis=1)]
    apart = np.min([degrees_between(colors, np.array(dye)) for dye in stain.dyes.values()], axis=0)
    # Collagen has knots too, and passes more green than red.
    is_nuclear = (apart > LEAST_NUCLEAR_DEGREES) & (colors[:, 1] > 0.97 * colors[:, 0])
    is_nuclear &= spots.max(axis=1) > 0.02 * depth
    return np.median(colors[is_nuclear], axis=0) if is_nuclear.mean() > 0.15 else usual


def _own_dyes(stain: Stain, pixels: np.ndarray, depth: float, nucleus: np.ndarray | None) -> np.ndarray:
    """The colours at the two ends of the slide's hues, as far as they lie within the stain's range."""
    usual = unit(np.array(list(stain.dyes.values())))
    totals = pixels @ np.ones(3, np.float32)
    clear = (totals > 0.5 * depth) & (pixels.max(axis=1) < SATURATED)
    pixels, totals = pixels[clear], totals[clear]
    hue = pixels @ (np.linalg.pinv(usual) @ [-1, 1]) / (totals + 0.5 * depth)  # noise makes pale pixels extreme
    everywhere = np.ones(len(hue), bool)
    ends: list[tuple[np.ndarray, tuple[float, float]]] = [(everywhere, (0.5, 5)), (everywhere, (98, 99.8))]
    if nucleus is not None:  # cytoplasm and collagen are each one colour in many shades, best told by its typical hue
        nearest = (pixels @ unit(np.array([*usual, nucleus])).T).argmax(axis=1)
        most = np.clip(60 * np.mean(nearest == 0), 5, 35) if len(hue) else 0
        ends = [(nearest < 2, (most / 7, most)), ends[1] if stain.third_dye else (nearest == 1, (45, 95))]
    own = usual.copy()
    for k, (among, band) in enumerate(ends):
        if np.count_nonzero(among) >= LEAST_PIXELS:
            low, high = np.percentile(hue[among], band)
            seen = unit(np.maximum(pixels[among & (hue >= low) & (hue <= high)].sum(axis=0, dtype=float), 0))
            trust = np.clip(3 - 2 * degrees_between(seen, usual[k]) / stain.ranges[k], 0, 1)  # fades past the range
            own[k] = unit(trust * seen + (1 - trust) * usual[k])
    apart = degrees_between(*own) / degrees_between(*usual)
    trust = np.clip(5 * (apart - 0.3), 0, 1)  # one dye alone must not become both
    return unit(trust * own + (1 - trust) * usual)


def _clicked_dye(density: np.ndarray, depth: float) -> np.ndarray:
    totals = density.sum(axis=1)
    if np.median(totals) < BLANK_BELOW * depth:
        raise InputError("The spot that marks a dye is not stained: mark one that shows that dye alone.")
    return unit(np.maximum(density[totals >= np.median(totals)].mean(axis=0), 0))


def _with_collagen(stain: Stain, own: Levels, squares: np.ndarray, pixels: np.ndarray, nucleus: np.ndarray) -> Levels:
    """Collagen's own darkness is the reference, and not its area: that of its darkest fibres in most places.

    Each square that holds any has one vote, so a dense scar or a capsule can't raise the threshold for all the rest.
    """
    unmixing, usual = own.unmixing(stain).astype(np.float32), stain.marker.usual
    first, second = (pixels @ unmixing).T
    is_cytoplasm = second - first <= np.percentile(second - first, 30)
    counter = max(float(np.median(first[is_cytoplasm])), 0.1 * own.depth)
    is_low = (first > 0.4 * counter) & (first > 0.5 * second) & (second < max(counter, 0.5 * own.depth))
    ground = max(float(np.median(second[is_low if is_low.any() else is_cytoplasm])), 0)
    overall = (counter + ground) / (0.55 * stain.usual_depth)
    least, most = np.multiply(COLLAGEN_TO_DEPTH, overall)
    of_first, of_second = (nucleus @ unmixing).tolist()
    of_first, of_second = max(of_first, 0.25 * of_second, 0.01), max(of_second, 0.01)
    first, second = np.moveaxis(squares @ unmixing, -1, 0)
    if stain.third_dye:  # what is grey or black unmixes into any amount of the other two
        is_pure = (first < 0.67 * second) & (squares[..., 0] < 0.5 * squares[..., 1])
    else:
        is_pure = first < min(0.67, 0.6 * of_first / of_second) * second
    peaks = (np.percentile(second * is_pure, 99, axis=(1, 2)) - ground) / usual
    peaks = peaks[peaks > 0.5 * least]
    strength = np.clip(np.percentile(peaks, 75), least, most) if len(peaks) else overall
    # With hardly any collagen there is nothing to judge by, and the threshold must not sink to the nearest tinge.
    trust = min(len(peaks) / len(squares) / LEAST_COLLAGEN, 1)
    strength = trust * strength + (1 - trust) * max(strength, overall)
    return replace(own, strength=strength, ground=ground, counter=counter, nucleus=(of_first, of_second))

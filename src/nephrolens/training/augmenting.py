"""The random changes that make a few images stand for many labs' stains, lamps and scanners."""

import cv2
import numpy as np

from nephrolens.training.examples import Example

MAX_ZOOM = 1.35
NEAR_AN_OBJECT = 0.5  # the share of crops that are centred near one
# Optical densities of red, green and blue.
HEMATOXYLIN, EOSIN, PAS = np.array([[0.65, 0.70, 0.29], [0.09, 0.95, 0.28], [0.22, 0.95, 0.18]], np.float32)
DAB, SIRIUS_RED, ANILINE_BLUE, SILVER = np.array(
    [[0.27, 0.57, 0.78], [0.10, 0.72, 0.68], [0.85, 0.50, 0.15], [0.57, 0.60, 0.56]], np.float32
)
SECOND_DYES = (EOSIN, EOSIN, PAS, PAS, PAS, PAS, DAB, SIRIUS_RED, ANILINE_BLUE, SILVER)
_UNMIXING = np.linalg.pinv(np.array([HEMATOXYLIN, EOSIN])).T


def random_crop(example: Example, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A square of the image and of its targets, turned, mirrored, zoomed and stretched."""
    centre = rng.random(2) * example.image.shape[:2]
    if len(example.object_pixels) and rng.random() < NEAR_AN_OBJECT:
        centre = rng.choice(example.object_pixels) + rng.uniform(-0.4, 0.4, 2) * size
    angle, zoom = rng.uniform(0, 2 * np.pi), MAX_ZOOM ** rng.uniform(-1, 1)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    linear = np.diag(zoom * np.exp(rng.normal(0, 0.08, 2)) * [rng.choice([-1, 1]), 1]) @ turn
    matrix = np.column_stack([linear, centre[::-1] - linear.sum(axis=1) * size / 2])

    def warp(array: np.ndarray, interpolation: int) -> np.ndarray:
        flags = interpolation | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(array, matrix, (size, size), flags=flags, borderMode=cv2.BORDER_REFLECT)

    return warp(example.image, cv2.INTER_CUBIC), warp(example.targets, cv2.INTER_NEAREST).reshape(size, size, -1)


def density_of(image: np.ndarray) -> np.ndarray:
    return -np.log((image.astype(np.float32) + 1) / 256)


def restained(image: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    """A square image as another stain, lamp and scanner might show it. At `strength` 1 any hue can occur."""
    density = density_of(image)
    if rng.random() < 0.4 * strength:
        density = _redyed(density, rng)
    mixing = (np.eye(3) + rng.normal(0, 0.05 + 0.05 * strength, (3, 3))) * np.exp(rng.normal(-0.05, 0.3))
    if rng.random() < 0.08 * strength:
        mixing = mixing[rng.permutation(3)]
    if rng.random() < 0.3:  # towards grey, or away from it
        mixing = (np.eye(3) + rng.uniform(-0.4, 0.5 + 0.3 * strength) * (1 / 3 - np.eye(3))) @ mixing
    light = 255 * np.exp(-np.maximum(cv2.transform(density, mixing), 0))
    if rng.random() < 0.2:  # a dim, tinted, uneven lamp
        lamp = rng.uniform(1 - 0.6 * strength, 1) * rng.uniform(0.85, 1.05, 3) * rng.uniform(0.8, 1.1, (2, 2, 1))
        light *= cv2.resize(lamp.astype(np.float32), image.shape[:2])
    elif rng.random() < 0.35:
        light = (light - light.mean()) * rng.uniform(0.55, 1.4) + light.mean() * rng.uniform(0.95, 1.2)
    return _scanned(light, strength, rng)


def _redyed(density: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Its blue and its pink dye in other amounts, and the pink one in another colour."""
    amounts = np.maximum(cv2.transform(density, _UNMIXING), 0)
    typical = amounts.mean(axis=(0, 1)) + 0.05
    amounts = typical * (amounts / typical) ** rng.uniform(0.75, 1.3, 2).astype(np.float32)
    blue = HEMATOXYLIN + rng.uniform(-0.3, 1) * np.array([0.15, -0.15, 0.03])
    second = SECOND_DYES[rng.integers(len(SECOND_DYES))]
    return cv2.transform(amounts, np.array([blue, second]).T * np.exp(rng.normal(0, 0.35, 2)))


def _scanned(light: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    """Out of focus or sharpened, noisy, saved as JPEG, and perhaps enlarged from a coarser scan."""
    size, sharpness = light.shape[:2], rng.random()
    if sharpness < 0.15:
        light = cv2.GaussianBlur(light, (0, 0), rng.uniform(0.4, 1.0 + 0.4 * strength))
    elif sharpness < 0.4:
        light += rng.uniform(0.2, 1.2) * (light - cv2.GaussianBlur(light, (0, 0), 1))
    elif sharpness < 0.65:
        coarser = round(size[0] / rng.uniform(1.2, 2 + 1.6 * strength))
        light = cv2.resize(light, (coarser, coarser), interpolation=cv2.INTER_AREA)
    light += rng.uniform(0, 4) * rng.standard_normal((*light.shape[:2], 1), np.float32)
    pixels = light.clip(0, 255).astype(np.uint8)
    if rng.random() < 0.4:
        _, saved = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(35, 95))])
        pixels = np.asarray(cv2.imdecode(saved, cv2.IMREAD_COLOR))
    return cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR)

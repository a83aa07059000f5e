"""One sample's scores, and the baselines that need no model."""

import numpy as np
from PIL import Image

from afford_lib import metrics
from afford_lib.images import resize_map

PROTOCOL_SHAPE = (224, 224)


def score_map(
    heat: np.ndarray, truth: np.ndarray, found: bool, foreground: np.ndarray | None = None
) -> dict[str, float]:
    """Arrays are at the photo's size. With no `foreground`, the map's upper half stands in."""
    if not truth.any():
        return {"absent_accuracy": float(not found)}
    small = metrics.min_max(resize_map(heat, PROTOCOL_SHAPE))
    small_truth = resize_map(truth, PROTOCOL_SHAPE)
    if not small_truth.any():  # a speck can fall between the samples of a plain resize
        small_truth = np.asarray(
            Image.fromarray(truth).resize(PROTOCOL_SHAPE, Image.Resampling.BOX)
        )
    if foreground is None:
        foreground = metrics.min_max(heat) > 0.5
    return {
        "kld": metrics.kld(small, small_truth),
        "sim": metrics.sim(small, small_truth),
        "nss": metrics.nss(small, small_truth),
        "hit": metrics.hit(heat, truth),
        **metrics.overlap(foreground, truth > 0.5),
        "coverage": metrics.coverage(foreground, truth > 0.5),
        "false_not_found": float(not found),
    }


def uniform(image: Image.Image, instruction: str) -> np.ndarray:
    return np.ones((image.height, image.width), np.float32)


def centre_prior(image: Image.Image, instruction: str) -> np.ndarray:
    """A Gaussian in the middle, with σ a quarter of each side."""
    y, x = (np.exp(-2 * np.linspace(-1, 1, length) ** 2) for length in (image.height, image.width))
    return np.outer(y, x).astype(np.float32)

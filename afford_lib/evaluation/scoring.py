"""One sample's scores, and the baselines that need no model."""

from typing import Any

import numpy as np
from PIL import Image

from afford_lib import metrics
from afford_lib.prediction import Prediction
from afford_lib.storage.images import resize_map, resize_mask

PROTOCOL_SHAPE = (224, 224)


def score_prediction(result: Prediction, truth: np.ndarray) -> dict[str, Any]:
    shown = "; ".join(str(step.sub_action) for step in result.steps if step.coarse is not None)
    heat = resize_map(result.heatmap, truth.shape)
    foreground = resize_mask(result.foreground, truth.shape)
    parts = resize_mask(result.mask, truth.shape)
    return score_map(heat, truth) | {"plan": shown} | _score_masks(foreground, parts, truth)


def score_failure(truth: np.ndarray) -> dict[str, Any]:
    """No answer at all, which is wrong even where nothing serves."""
    if not truth.any():
        return {"found": False, "failed": 1.0, "absent_accuracy": 0.0}
    nothing = np.zeros(truth.shape, bool)
    return score_map(nothing, truth) | _score_masks(nothing, nothing, truth) | {"failed": 1.0}


def _score_masks(foreground: np.ndarray, parts: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """Only a method that outlines objects has these; a cut through a map is another thing."""
    if not truth.any():
        return {}
    wanted = truth > 0.5
    return {
        **metrics.overlap(foreground, wanted),
        "coverage": metrics.coverage(foreground, wanted),
        **metrics.part_scores([parts], [wanted]),
        "union": int((parts | wanted).sum()),  # by which cIoU weighs the sample
    }


def score_map(heat: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
    """Both are at the photo's size. A map of zeros means "not found"."""
    found = bool(heat.any())
    if not truth.any():
        return {"found": found, "absent_accuracy": float(not found)}
    small = metrics.min_max(resize_map(heat, PROTOCOL_SHAPE))
    small_truth = resize_map(truth, PROTOCOL_SHAPE)
    if not small_truth.any():  # a speck can fall between the samples of a plain resize
        small_truth = np.asarray(
            Image.fromarray(truth).resize(PROTOCOL_SHAPE, Image.Resampling.BOX)
        )
    return {
        "found": found,
        "kld": metrics.kld(small, small_truth),
        "sim": metrics.sim(small, small_truth),
        "nss": metrics.nss(small, small_truth),
        "hit": metrics.hit(heat, truth),
        "false_not_found": float(not found),
    }


def uniform(image: Image.Image, instruction: str) -> np.ndarray:
    return np.ones((image.height, image.width), np.float32)


def centre_prior(image: Image.Image, instruction: str) -> np.ndarray:
    """A Gaussian in the middle, with σ a quarter of each side."""
    y, x = (np.exp(-2 * np.linspace(-1, 1, length) ** 2) for length in (image.height, image.width))
    return np.outer(y, x).astype(np.float32)

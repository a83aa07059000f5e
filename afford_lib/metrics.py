"""Measures of one prediction against one ground truth, following LOCATE's protocol.

The functions take (height, width) arrays of one shape, and resize nothing.
"""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from afford_lib.errors import InputError

EPSILON = 1e-12
SMALLEST_REGION = 0.002  # share of the photo


def min_max(values: np.ndarray) -> np.ndarray:
    """Scale to 0–1. A constant map becomes zero."""
    low, high = values.min(), values.max()
    return (values - low) / (high - low) if high > low else np.zeros_like(values)


def kld(prediction: np.ndarray, truth: np.ndarray) -> float:
    """KL divergence, lower is better. A constant prediction counts as uniform."""
    p, g = map(_distribution, _pair(prediction, truth))
    return float(np.sum(g * np.log(g / (p + EPSILON) + EPSILON)))


def sim(prediction: np.ndarray, truth: np.ndarray) -> float:
    """Histogram intersection, from 0 to 1. A constant prediction counts as uniform."""
    return float(np.minimum(*map(_distribution, _pair(prediction, truth))).sum())


def nss(prediction: np.ndarray, truth: np.ndarray) -> float:
    """Mean z-score where the scaled truth exceeds 0.1. A constant map gives 0."""
    prediction, truth = _pair(prediction, truth)
    if np.ptp(prediction) == 0 or np.ptp(truth) == 0:
        return 0.0
    z_scores = (prediction - prediction.mean()) / prediction.std()
    return float(z_scores[min_max(truth) > 0.1].mean())


def hit(prediction: np.ndarray, truth: np.ndarray) -> float:
    """1 if the peak lies where the truth exceeds half its maximum. A constant map misses."""
    prediction, truth = _pair(prediction, truth)
    return float(np.ptp(prediction) > 0 and truth.flat[prediction.argmax()] > truth.max() / 2)


def overlap(foreground: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """Pixel IoU, precision and recall of two boolean masks; 0 where nothing is predicted."""
    both, predicted, wanted = (
        int(np.count_nonzero(m)) for m in (foreground & truth, foreground, truth)
    )
    return {
        "iou": both / max(predicted + wanted - both, 1),
        "precision": both / max(predicted, 1),
        "recall": both / max(wanted, 1),
    }


def coverage(foreground: np.ndarray, truth: np.ndarray) -> float:
    """The share of the truth's separate regions covered by half. NaN if all are specks."""
    labels, count = ndimage.label(truth, structure=np.ones((3, 3)))
    areas = np.bincount(labels[truth], minlength=count + 1)[1:]
    covered = np.bincount(labels[foreground], minlength=count + 1)[1:]
    large = areas > SMALLEST_REGION * truth.size
    return float(np.mean(2 * covered[large] >= areas[large])) if large.any() else float("nan")


def _pair(prediction: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    prediction, truth = np.asarray(prediction, np.float64), np.asarray(truth, np.float64)
    if prediction.shape != truth.shape:
        raise InputError(f"The shapes differ: {prediction.shape} and {truth.shape}.")
    if not (np.isfinite(prediction).all() and np.isfinite(truth).all()):
        raise InputError("A map holds NaN or infinity.")
    return prediction, truth


def _distribution(values: np.ndarray) -> np.ndarray:
    if np.ptp(values) == 0:
        return np.full(values.shape, 1 / values.size)
    if values.min() < 0:
        raise InputError("KLD and SIM need maps without negative values; apply min_max first.")
    return values / (values.sum() + EPSILON)


def part_scores(masks: Sequence[np.ndarray], truths: Sequence[np.ndarray]) -> dict[str, float]:
    """Of boolean masks: the mean IoU, all intersections over all unions, and the share over 0.5."""
    pairs = [_pair(mask, truth) for mask, truth in zip(masks, truths, strict=True)]
    shared, joined = (
        np.array([np.count_nonzero(f(*p)) for p in pairs]) for f in (np.minimum, np.maximum)
    )
    each = shared / np.maximum(joined, 1)
    return {
        "giou": float(each.mean()),
        "ciou": float(shared.sum() / max(joined.sum(), 1)),
        "p50": float((each > 0.5).mean()),
    }

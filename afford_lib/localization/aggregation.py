"""From the sub-actions' maps, each from 0 to 1, and their objects' scores, to one map."""

from collections.abc import Callable

import numpy as np

from afford_lib.storage.files import digest
from afford_lib.storage.images import resize_map

Aggregate = Callable[[list[np.ndarray], list[float]], np.ndarray]


def strongest(maps: list[np.ndarray], scores: list[float]) -> np.ndarray:
    """Ours: the maximum, with each map peaking at its object's score."""
    return np.max([s * heat for s, heat in zip(scores, _at_one_size(maps), strict=True)], axis=0)


def summed(maps: list[np.ndarray], scores: list[float]) -> np.ndarray:
    """The paper's: the sum. An action's map, the same for all its objects, counts once."""
    return np.sum(_at_one_size(list({digest(heat): heat for heat in maps}.values())), axis=0)


def _at_one_size(maps: list[np.ndarray]) -> list[np.ndarray]:
    return [resize_map(heat, max(other.shape for other in maps)) for heat in maps]

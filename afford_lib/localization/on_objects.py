"""The default localization: look at each object closely, and keep the heat on it.

The constants were chosen on held-out photos of InstructPart/train, and on Scenes/tune.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from scipy import ndimage

from afford_lib.encoders.clip import Clip
from afford_lib.localization.trained import OnHead, TrainedHead
from afford_lib.records import Region, Regions, SubAction, union
from afford_lib.storage.images import (
    Box,
    ImageLike,
    Photo,
    bounding_box,
    fit,
    load_photo,
    resize_map,
    widen,
)

_CANVAS = 256  # long side of the maps, before they are enlarged to the photo
_CLOSE_UPS = 3
_OBJECT_HINT, _PART_HINT = 10, 30  # weights on CLIP's cosine similarity to each name
_DOUBT = 2  # the power of an instance's score, which keeps a look-alike below the real thing
_EVENNESS = 0.25  # how far a faint instance is lifted, so that each one shows
_SPILL = 0.5  # heat kept just outside the masks, which often stop short of a handle
_SPILL_FAR = 0.2  # the share of that which is kept anywhere else
# The share of the heat that is spread evenly over an object unlike any in training.
_WHOLE, _WHOLE_WITH_PART = 0.95, 0.6


@dataclass(frozen=True)
class OnObjects(OnHead):
    clip: Clip | None  # for hints; None for a CLIP that gives no patches

    def __call__(self, image: ImageLike, step: SubAction, regions: Sequence[Region]) -> np.ndarray:
        photo, hints = load_photo(image), dict[str | None, np.ndarray]()
        for name in filter(None, (step.object, step.part)):
            if self.clip:
                hints[name] = self.clip.patch_similarity(photo, [self.clip.caption(name)])[..., 0]
        ranked = regions.ranked if isinstance(regions, Regions) else regions
        steps = self.head.queries(step)
        return np.mean(_localize(self.head, photo, steps, hints, ranked, regions), axis=0)

    def models(self) -> dict[str, str]:
        return self.head.models() | ({"clip": self.clip.weights_identity} if self.clip else {})


def _localize(
    localizer: TrainedHead,
    photo: Photo,
    steps: Sequence[SubAction],
    hints: Mapping[str | None, np.ndarray],
    ranked: Sequence[Region],
    chosen: Sequence[Region],
) -> list[np.ndarray]:
    """A map for each step, whose peak is its object's best score.

    `hints` holds CLIP's view of where a name is, which knows parts that the head never saw.
    """
    canvas, shape = fit(photo.shape, _CANVAS), photo.pixels.shape
    maps = [resize_map(coarse, canvas) for coarse in localizer.maps(photo.pixels, steps)]
    for box in _close_ups(ranked, shape):
        left, top, right, bottom = box
        window = _window(box, shape, canvas)
        trust = 1 - max((right - left) / shape[1], (bottom - top) / shape[0]) / 2
        closer = localizer.maps(photo.pixels[top:bottom, left:right], steps)
        for whole, coarse in zip(maps, closer, strict=True):
            close = resize_map(coarse, whole[window].shape)
            close = close * whole[window].sum() / max(close.sum(), 1e-12)
            whole[window] += trust * (close - whole[window])
    results = []
    for step, raw in zip(steps, maps, strict=True):
        heat = _blur(raw, 1.5) ** 0.9
        for name, weight in ((step.object, _OBJECT_HINT), (step.part, _PART_HINT)):
            if name in hints:
                heat *= np.exp(weight * (resize_map(hints[name], canvas) - hints[name].max()))
        regions = list(chosen)
        even = (1 - localizer.familiarity(step)) * (_WHOLE_WITH_PART if step.part else _WHOLE)
        results.append(_keep_on(_unit(heat), regions, even))
    return results


def _close_ups(ranked: Sequence[Region], shape: tuple[int, ...]) -> list[Box]:
    """Where to look closely. No threshold enters, so moving one runs no backbone."""
    boxes = []
    likely = [region for region in ranked if region.score > max(0.05, ranked[0].score / 4)]
    for group in _instances(likely)[:_CLOSE_UPS]:
        mask = union(region for region in group if region.score > group[0].score / 2)
        box = widen(bounding_box(mask, shape), shape, margin=0.2, least=0.12 * max(shape))
        if (box[2] - box[0]) * (box[3] - box[1]) < 0.6 * shape[0] * shape[1]:
            boxes.append(box)
    return boxes


def _keep_on(heat: np.ndarray, regions: list[Region], whole: float) -> np.ndarray:
    inside, objects = np.zeros_like(heat), np.zeros_like(heat)
    for group in _instances(regions):
        weighted = np.max([r.coarse_mask * np.float32(r.score) for r in group], axis=0)
        mask = resize_map(weighted, heat.shape)
        gated = heat * _unit(_blur(ndimage.maximum_filter(mask, 3), 2))
        height = max(gated.max(), 1e-6) ** (1 - _EVENNESS) * group[0].score ** _DOUBT
        inside, objects = np.maximum(inside, height * _unit(gated)), np.maximum(objects, mask)
    near = np.minimum(1, 3 * _unit(_blur(objects, 15)))
    parts = _unit(inside) + _SPILL * heat * (_SPILL_FAR + near) / (1 + _SPILL_FAR)
    mixed = (1 - whole) * parts / parts.sum() + whole * objects / max(objects.sum(), 1e-30)
    return max(region.score for region in regions) * _unit(mixed)


def _instances(regions: Sequence[Region]) -> list[list[Region]]:
    """Group the regions, best first, that are wholes and pieces of one thing."""
    groups: list[list[Region]] = []
    for region in regions:
        home = next((g for g in groups if _nested(region.coarse_mask, g[0].coarse_mask)), None)
        if home is None:
            groups.append([region])
        else:
            home.append(region)
    return groups


def _nested(one: np.ndarray, other: np.ndarray) -> bool:
    smaller = min(np.count_nonzero(one), np.count_nonzero(other))
    return bool(2 * np.count_nonzero(one & other) > smaller)


def _window(box: Box, shape: tuple[int, ...], canvas: tuple[int, int]) -> tuple[slice, slice]:
    def span(start: int, stop: int, axis: int) -> slice:
        first = min(round(start * canvas[axis] / shape[axis]), canvas[axis] - 1)
        return slice(first, max(round(stop * canvas[axis] / shape[axis]), first + 1))

    return span(box[1], box[3], 0), span(box[0], box[2], 1)


def _unit(values: np.ndarray) -> np.ndarray:
    return values / max(values.max(), 1e-30)


def _blur(values: np.ndarray, sigma: float) -> np.ndarray:
    """A Gaussian filter as two matrix products, which is many times quicker at this size."""
    rows, columns = (_blur_matrix(length, sigma) for length in values.shape)
    return (rows @ torch.tensor(values, dtype=torch.float32) @ columns.T).numpy()


@lru_cache(32)
def _blur_matrix(length: int, sigma: float) -> torch.Tensor:
    return torch.tensor(ndimage.gaussian_filter1d(np.eye(length, dtype=np.float32), sigma, axis=0))

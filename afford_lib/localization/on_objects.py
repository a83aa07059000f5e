"""The default localization: look at each object closely, and keep the heat on it."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from afford_lib.images import Box, Photo, bounding_box, fit, resize_map, widen
from afford_lib.localization import Localizer
from afford_lib.records import Region, SubAction

CANVAS = 256  # long side of the maps, before they are enlarged to the photo
CLOSE_UPS = 3
P = dict(floor=0.1, even=0.5, gamma=1.0, blur=2.0, whole=0.3, zoom=0.5, margin=0.2, least=0.12, pw=1.0)


def close_ups(ranked: Sequence[Region], shape: tuple[int, ...]) -> list[tuple[str, Box]]:
    """Where to look closely, and at what. No threshold enters, so moving one runs no network."""
    views = []
    likely = [region for region in ranked if region.score > max(0.05, ranked[0].score / 4)]
    for group in _instances(likely)[:CLOSE_UPS]:
        mask = np.any([r.coarse_mask for r in group if r.score > group[0].score / 2], axis=0)
        box = widen(bounding_box(mask, shape), shape, P["margin"], least=P["least"] * max(shape))
        if (box[2] - box[0]) * (box[3] - box[1]) < 0.6 * shape[0] * shape[1]:
            views.append((group[0].object, box))
    return views


def localize(
    localizer: Localizer,
    photo: Photo,
    steps: Sequence[SubAction],
    ranked: Sequence[Region],
    chosen: Sequence[Region],
) -> list[np.ndarray]:
    """A map for each step, whose peak is its object's best score. Each step's object is chosen."""
    canvas = fit(photo.shape, CANVAS)
    maps = [resize_map(coarse, canvas) for coarse in localizer.maps(photo.pixels, steps)]
    for _, box in close_ups(ranked, photo.pixels.shape):
        left, top, right, bottom = box
        window = _window(box, photo.pixels.shape, canvas)
        share = 1 - P["zoom"] * max((right - left) / photo.pixels.shape[1], (bottom - top) / photo.pixels.shape[0])
        closer = localizer.maps(photo.pixels[top:bottom, left:right], steps)
        for whole, close in zip(maps, closer, strict=True):
            close = resize_map(close, whole[window].shape)
            close *= whole[window].sum() / max(close.sum(), 1e-12)
            whole[window] += share * (close - whole[window])
    return [
        _keep_on(heat, [r for r in chosen if r.object == step.object], localizer.familiarity(step))
        for step, heat in zip(steps, maps, strict=True)
    ]


def _keep_on(heat: np.ndarray, regions: list[Region], familiarity: float) -> np.ndarray:
    heat = _unit(heat) ** P["pw"]
    result = np.zeros_like(heat)
    for group in _instances(regions):
        weighted = np.max([r.coarse_mask * (r.score / group[0].score) for r in group], axis=0)
        mask = resize_map(weighted, heat.shape)
        # Masks often stop just short of a handle, so the gate is soft and a little wider.
        gate = ndimage.gaussian_filter(ndimage.maximum_filter(mask, 3), P["blur"])
        inside = heat * _unit(gate)
        # A faint instance is lifted part of the way, so that each one shows.
        height = max(inside.max(), 1e-6) ** (1 - P["even"]) * group[0].score ** P["gamma"]
        whole = P["whole"] * (1 - familiarity)
        result = np.maximum(result, height * ((1 - whole) * _unit(inside) + whole * mask))
    return regions[0].score * _unit(_unit(result) + P["floor"] * heat)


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
    return 2 * np.count_nonzero(one & other) > min(np.count_nonzero(one), np.count_nonzero(other))


def _window(box: Box, shape: tuple[int, ...], canvas: tuple[int, int]) -> tuple[slice, slice]:
    def span(start: int, stop: int, axis: int) -> slice:
        first = min(round(start * canvas[axis] / shape[axis]), canvas[axis] - 1)
        return slice(first, max(round(stop * canvas[axis] / shape[axis]), first + 1))

    return span(box[1], box[3], 0), span(box[0], box[2], 1)


def _unit(values: np.ndarray) -> np.ndarray:
    return values / max(values.max(), 1e-30)

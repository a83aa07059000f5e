"""From clicked points to a ground-truth map (§3)."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy import ndimage

from afford_lib import overlay
from afford_lib.metrics import min_max
from afford_lib.storage.images import fit, resize_map

Point = tuple[float, float]  # x and y in the photo's pixels
_SIDE = 512  # the blur is wide, so a larger photo's map is drawn at this size and enlarged


def kernel_size(shape: tuple[int, int]) -> int:
    return int(np.sqrt(shape[0] * shape[1]) / 3) | 1


def blur_points(points: Sequence[Point], shape: tuple[int, int]) -> np.ndarray:
    """LLMaFF's Gaussian blur, with OpenCV's default σ for its kernel, scaled to 0–1."""
    small = fit(shape, min(_SIDE, max(shape)))
    canvas, scale = np.zeros(small, np.float32), max(small) / max(shape)
    for x, y in points:
        row = np.clip(int(y * small[0] / shape[0]), 0, small[0] - 1)
        canvas[row, np.clip(int(x * small[1] / shape[1]), 0, small[1] - 1)] = 1
    size = kernel_size(shape)
    sigma = 0.3 * ((size - 1) / 2 - 1) + 0.8
    radius = round(size // 2 * scale)
    return min_max(ndimage.gaussian_filter(canvas, sigma * scale, mode="mirror", radius=radius))


def objects_map(objects: Iterable[Sequence[Point]], shape: tuple[int, int]) -> np.ndarray:
    """Each object's points blurred on their own, so that all peak at 1 however many they have."""
    empty = blur_points([], shape)
    return np.max([empty, *(blur_points(points, shape) for points in objects)], axis=0)


def map_png(heat: np.ndarray, shape: tuple[int, int]) -> bytes:
    grey = np.rint(255 * resize_map(heat, shape)).astype(np.uint8)
    return overlay.encode(grey, "PNG")

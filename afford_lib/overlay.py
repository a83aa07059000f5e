"""Heat maps and outlines drawn over a photo."""

import base64
import io
from collections.abc import Sequence

import numpy as np
from PIL import Image
from scipy import ndimage

from afford_lib.storage.images import fit, resize_map, resize_photo

COLOURS = ((0, 200, 255), (255, 90, 200), (120, 255, 80), (255, 200, 0), (170, 130, 255))


def shrink(pixels: np.ndarray, side: int) -> np.ndarray:
    return resize_photo(pixels, fit(pixels.shape, side)) if max(pixels.shape[:2]) > side else pixels


def with_heat(pixels: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """Colour the photo by `heat`, from 0 to 1 and of any size; cold areas are only dimmed."""
    from matplotlib import colormaps

    heat = resize_map(heat, pixels.shape).clip(0, 1)
    colours = colormaps["turbo"](0.15 + 0.8 * heat, bytes=True)[..., :3]
    opacity = 0.75 * np.minimum(1, 3 * heat)[..., None]
    return (pixels * (0.75 - 0.7 * opacity) + colours * opacity).clip(0, 255).astype(np.uint8)


def with_outlines(
    pixels: np.ndarray, masks: Sequence[np.ndarray], colours: Sequence[tuple[int, int, int]]
) -> np.ndarray:
    """Outline each mask, the first on top. `colours` repeat if there are too few."""
    drawn = pixels.copy()
    for index in reversed(range(len(masks))):
        # SAM's masks are speckled at their own size, and each speck would get an outline.
        smooth = ndimage.gaussian_filter(masks[index].astype(np.float32), 1)
        mask = resize_map(smooth, pixels.shape) > 0.45
        drawn[mask & ~ndimage.binary_erosion(mask, iterations=2)] = colours[index % len(colours)]
    return drawn


def encode(pixels: np.ndarray, kind: str = "JPEG") -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, kind, quality=88)
    return buffer.getvalue()


def data_url(pixels: np.ndarray) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(encode(pixels)).decode()
